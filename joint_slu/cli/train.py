"""`slu-train`, which is train.py's `main`."""

from joint_slu.config import set_runtime_environment


def main() -> None:
    set_runtime_environment()  # first, since torch reads its thread settings on import
    from joint_slu import train

    train.main()
