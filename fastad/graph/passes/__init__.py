"""The passes that turn a tape into a program. `pipeline` has their order."""
