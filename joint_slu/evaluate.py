"""The top-level evaluate.py, which the wheel ships in place of this file."""

from joint_slu.clone import import_module_from_path

# Never by its bare name, which is also that of a Hugging Face package.
import_module_from_path(__name__)
