"""The parts of a loader, at the paths from which torch's users import some of them."""
