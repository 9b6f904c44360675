"""The front end for torch.compile and torch.export. It turns their FX graphs into the TorchScript IR that is carved."""
