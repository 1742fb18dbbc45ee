"""`torch.multiprocessing`, for the scripts that import it and use it only with several devices."""

from autograd_core.unsupported import missing_from, refusal

spawn = refusal("multiprocessing.spawn")

globals()["__getattr__"] = missing_from(__name__)
