"""Machine-learned potentials for molecular dynamics."""
