class ModelError(ValueError):
    """A user's model cannot be used as it was given. The message says what to do."""


MAX_MODEL_BYTES = 2 * 10**9


def check_model_size(name: object, size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise ModelError(f"{name} is {size / 1e9:.1f} GB, over the limit of {MAX_MODEL_BYTES // 10**9} GB for a model.")


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[-1] if 'Traceback' in str(error) else lines[0]}"[:300].rstrip(". :")
