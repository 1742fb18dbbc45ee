"""`torch.onnx`, as far as importing it and asking about an export go."""

from autograd_core.unsupported import missing_from, refusal

export = refusal("onnx.export")


def is_in_onnx_export() -> bool:
    return False


globals()["__getattr__"] = missing_from(__name__)
