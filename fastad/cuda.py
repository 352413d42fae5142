"""What programs ask before they choose a device, as in `torch.cuda`."""

__all__: list[str] = []
