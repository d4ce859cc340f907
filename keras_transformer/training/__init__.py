"""Losses, metrics, optimisers and schedules for `model.fit`, and the whole job in `train`."""
