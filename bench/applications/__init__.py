"""Third-party models with random weights, as their users run them. docs/applications.md describes them."""
