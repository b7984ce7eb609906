"""The assignment's grader: it compares a solution with a reference loop, and reports the error."""

from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

__tracebackhide__ = True  # a traceback shows the solution's lines, and not these

# B utterances of N words. The smallest come first, so that a failure shows a small input.
SIZES = [(1, 1), (1, 3), (2, 1), (2, 3), (3, 6)]
# Each batch's lengths: those sizes with no padding, and then two batches with some.
LENGTHS = [[N] * B for B, N in SIZES] + [[3, 1], [2, 6, 4]]
MAX_INPUT_VALUES = 150  # for larger inputs, a failure prints only the shapes
MAX_ROW_VALUES = 8  # printed from one row of an output


def create_inputs(**shapes):
    """Random inputs, by name, whose gradients can be checked."""
    return {name: torch.randn(shape, requires_grad=True) for name, shape in shapes.items()}


def create_mask(lengths):
    return torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]


def pad_with_nan(rows):
    """Batch the utterances' tensors. NaN marks padding, where a solution may return any value."""
    return pad_sequence(list(rows), batch_first=True, padding_value=torch.nan)


def fail_gap(name, aspect, detail):
    pytest.fail(f"{name}: wrong {aspect}.\n{detail}", pytrace=False)


@torch.enable_grad()
def check_function(name, function, reference, cases, output_names, module=None):
    """`function` must return the same values and gradients as `reference`, on each case.

    A case is a dict of arguments. `module` holds the weights, if there are any.
    """
    actual, expected = check_values(name, function, reference, cases, output_names)
    for case, result, target in zip(cases, actual, expected, strict=True):
        if target[0].requires_grad:
            check_gradients(name, result, target, case, module)
    for case in cases:
        check_device(name, function, case, output_names, module)


@torch.enable_grad()
def check_values(name, function, reference, cases, output_names, describe=None):
    """Compare shapes and values. Return the outputs of `function` and of `reference`."""
    describe = describe or describe_differences
    actual = [call_solution(name, function, case) for case in cases]
    expected = [to_tuple(reference(**case)) for case in cases]
    for case, result, target in zip(cases, actual, expected, strict=True):
        check_shapes(name, result, target, case, output_names)
    for case, result, target in zip(cases, actual, expected, strict=True):
        if not is_close(result, target):
            hint = find_hint(name, reference, cases, actual)
            if not hint and has_padding(case):
                hint = "It is correct on the batches that have no padding."
            lines = [hint, format_inputs(case), *describe(result, target, output_names)]
            fail_gap(name, "values", "\n".join(filter(None, lines)))
    return actual, expected


@torch.enable_grad()
def check_finite(name, function, case):
    """For large logits. A solution may clamp a probability there, so any finite value passes."""
    [loss] = call_solution(name, function, case)
    gradients = torch.autograd.grad(loss, list(get_differentiable_inputs(case).values()))
    if not all(x.isfinite().all() for x in (loss, *gradients)):
        detail = f"The loss is {loss.item():.4g}, and it or its gradient is not finite."
        fail_gap(name, "values on large logits", f"{detail}\n{format_inputs(case)}")


def to_tuple(value):
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def get_tensors(case):
    return {name: x for name, x in case.items() if torch.is_tensor(x)}


def get_differentiable_inputs(case):
    return {name: x for name, x in get_tensors(case).items() if x.requires_grad}


def has_padding(case):
    return any(x.dtype == torch.bool and not x.all() for x in get_tensors(case).values())


def build_mismatch_mask(actual, expected):
    close = torch.isclose(actual.double(), expected.double(), rtol=1e-4, atol=1e-5)
    return ~close & ~expected.isnan()


def find_mismatches(actual, expected):
    return build_mismatch_mask(actual, expected).nonzero().tolist()


def is_close(actual, expected):
    pairs = zip(actual, expected, strict=True)
    return all(
        result.shape == target.shape and not find_mismatches(result, target)
        for result, target in pairs
    )


def call_solution(name, function, case):
    """Return the outputs of `function`, and fail if it modifies an input."""
    original_inputs = {key: x.detach().clone() for key, x in get_tensors(case).items()}
    advice = "It modifies an input in place, which its caller still needs. Create a new tensor."
    try:
        actual = function(*case.values())
    except Exception as error:
        if "leaf Variable" in str(error):  # autograd raises on the in-place operation
            fail_gap(name, "use of an input", advice)
        error.add_note(f"The inputs were {format_shapes(case)}.")
        raise
    if not all(torch.equal(case[key], x) for key, x in original_inputs.items()):
        fail_gap(name, "use of an input", advice)
    return to_tuple(actual)


def describe_type(x):
    if not torch.is_tensor(x):
        return f"a {type(x).__name__}"
    return f"{'floats' if x.is_floating_point() else 'integers'} of shape {tuple(x.shape)}"


def check_shapes(name, actual, expected, case, output_names):
    if list(map(describe_type, actual)) != list(map(describe_type, expected)):
        descriptions = [
            f"`{output_name}`, {describe_type(x)}"
            for output_name, x in zip(output_names, expected, strict=True)
        ]
        lines = [
            f"For {format_shapes(case)}:",
            f"  expected {', and '.join(descriptions)}",
            f"  found    {', and '.join(map(describe_type, actual))}",
        ]
        fail_gap(name, "shape", "\n".join(lines))


def check_gradients(name, actual, expected, case, module):
    """Training needs the same gradient as the reference has, for each input and weight."""
    variables = get_differentiable_inputs(case) | dict(module.named_parameters() if module else {})
    actual_sum = expected_sum = 0
    for result, target in zip(actual, expected, strict=True):
        is_defined = ~target.isnan()
        direction = torch.randn(int(is_defined.sum()))
        actual_sum = actual_sum + result[is_defined].float() @ direction
        expected_sum = expected_sum + target[is_defined] @ direction
    detach_advice = (
        "Look for .detach(), .item(), .data or torch.tensor(...), which detach the result."
    )
    if not actual_sum.requires_grad:
        fail_gap(name, "gradient", f"The result has none. {detach_advice}")
    options = dict(inputs=list(variables.values()), materialize_grads=True)
    try:
        actual_gradients = torch.autograd.grad(actual_sum, **options)
    except RuntimeError as error:
        if "inplace" not in str(error):
            raise
        advice = "Use masked_fill or torch.where, and not x[...] = ... or +=."
        fail_gap(
            name, "gradient", f"backward() needs a tensor that was modified in place. {advice}"
        )
    expected_gradients = torch.autograd.grad(expected_sum, **options)
    for key, result, target in zip(variables, actual_gradients, expected_gradients, strict=True):
        if not result.isfinite().all():
            fail_gap(name, "gradient", f"It is not finite for `{key}`, with {format_shapes(case)}.")
        if not torch.allclose(result, target, rtol=1e-3, atol=1e-4):
            fail_gap(name, "gradient", f"Only the gradient of `{key}` differs. {detach_advice}")


# A simulated GPU. Unlike the `meta` device, it lets a solution read values and index by a mask.

SECOND_DEVICE = torch.device("cpu", 1)
# These accept tensors on both devices. The result is on the first argument's device.
CROSS_DEVICE_FUNCTIONS = {
    "copy_", "__getitem__", "__setitem__", "expand_as", "view_as", "reshape_as", "new_tensor",
    "tensor", "as_tensor", "to", "type_as", "_pack_padded_sequence",
}  # fmt: skip
# These read a tensor argument only as a size or a number. The result is on the CPU by default.
FACTORY_FUNCTIONS = {"arange", "empty", "eye", "full", "ones", "zeros"}
DEVICE_ADVICE = "For an input x, create tensors with device=x.device, or with x.new_zeros(...)."


def find_tensors(value):
    return [x for x in tree_leaves(value) if torch.is_tensor(x)]


def is_on_device(x):
    return torch.is_tensor(x) and getattr(x.untyped_storage(), "is_on_device", False)


def mark_on_device(value):
    for tensor in find_tensors(value):
        tensor.untyped_storage().is_on_device = True


def get_requested_device(function_name, args, kwargs):
    """Return the device that a call names, as in x.to(device) or x.type_as(y), or else None."""
    if function_name == "cpu":
        return torch.device("cpu")
    candidates = args[1:] if function_name in ("to", "type_as") else ()
    for candidate in (kwargs.get("device"), *candidates):
        if torch.is_tensor(candidate):
            return SECOND_DEVICE if is_on_device(candidate) else torch.device("cpu")
        if isinstance(candidate, str | torch.device):
            return torch.device(candidate)
    return None


def has_device_mismatch(function_name, args, tensors):
    """CUDA's rules, for a call in which at least one of `tensors` is on the device."""
    if function_name in ("__getitem__", "__setitem__"):
        indices = [index for index in find_tensors(args[1]) if index.dim()]
        if not is_on_device(args[0]):  # a device tensor may have CPU indices, but not the reverse
            return any(map(is_on_device, indices))
        values = find_tensors(args[2:]) if indices else []  # assigning to a slice is a copy_
        return any(x.dim() and not is_on_device(x) for x in values)
    if function_name in CROSS_DEVICE_FUNCTIONS:
        return False
    is_in_place = function_name.endswith("_") and not function_name.startswith("_")
    if is_in_place and not is_on_device(tensors[0]):
        return True
    accepts_scalars = function_name != "stack"  # a 0-D CPU tensor is treated as a number
    return any(not is_on_device(x) and (x.dim() or not accepts_scalars) for x in tensors)


class SimulatedGPU(TorchFunctionMode):
    """All tensors stay on the CPU. Those with a marked storage count as being on the device."""

    def __init__(self, name):
        super().__init__()
        self.name = name

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        function_name = getattr(function, "__name__", "")
        tensors = find_tensors((args, kwargs))
        uses_device = any(map(is_on_device, tensors)) and function_name not in FACTORY_FUNCTIONS
        if uses_device and function == torch.Tensor.device.__get__:
            return SECOND_DEVICE
        if uses_device:
            self.validate_call(function_name, args, kwargs, tensors)
        if args and function_name in CROSS_DEVICE_FUNCTIONS:
            uses_device = is_on_device(args[0])

        result = function(*args, **kwargs)
        device = get_requested_device(function_name, args, kwargs)
        if device is not None and torch.is_tensor(result):
            uses_device = device == SECOND_DEVICE
            if args and result is args[0] and uses_device != is_on_device(result):
                result = result.clone()  # a transfer must not mark the original
        if uses_device:
            mark_on_device(result)
        return result

    def validate_call(self, function_name, args, kwargs, tensors):
        """These failures keep their traceback, which shows the solution's line."""
        prefix = f"{self.name}: would raise an error on a GPU.\n"
        if function_name == "binary_cross_entropy":
            reason = "CUDA's autocast rejects binary_cross_entropy, which is unstable in bf16."
            pytest.fail(f"{prefix}{reason} Pass the logits to binary_cross_entropy_with_logits.")
        if function_name in ("numpy", "__array__") and not kwargs.get("force"):
            pytest.fail(f"{prefix}NumPy cannot read a tensor that is on a GPU. Use torch.")
        if has_device_mismatch(function_name, args, tensors):
            pytest.fail(f"{prefix}`{function_name}` gets a CPU tensor. {DEVICE_ADVICE}")


@torch.enable_grad()
def check_device(name, function, case, output_names, module):
    """Call `function` on a simulated GPU. Each output in `output_names` must be on it too."""
    mark_on_device(case)
    if module is not None:
        mark_on_device([*module.parameters(), *module.buffers()])
    with SimulatedGPU(name):
        outputs = to_tuple(function(*case.values()))
    for output_name, output in zip(output_names, outputs, strict=False):
        if not is_on_device(output):
            detail = f"With the inputs on a GPU, `{output_name}` is on the CPU. {DEVICE_ADVICE}"
            fail_gap(name, "device", detail)


# Failure messages


def format_shapes(case):
    parts = [f"{key} {tuple(x.shape)}" for key, x in get_tensors(case).items()]
    parts += [f"{key} = {x}" for key, x in case.items() if isinstance(x, int | float)]
    return ", ".join(parts)


def format_values(x):
    rounded = x.detach().double().round(decimals=4) if x.is_floating_point() else x
    return str(rounded.tolist())


def format_inputs(case):
    if sum(x.numel() for x in get_tensors(case).values()) > MAX_INPUT_VALUES:
        return f"For {format_shapes(case)}:"
    lines = [
        f"  {key} = {format_values(x) if torch.is_tensor(x) else x}" for key, x in case.items()
    ]
    return "\n".join(["For", *lines])


def describe_differences(actual, expected, output_names):
    """For each output that differs, print the row that has its first mismatch."""
    lines = []
    for output_name, result, target in zip(output_names, actual, expected, strict=True):
        mismatches = find_mismatches(result, target)
        if not mismatches:
            continue
        largest_difference = describe_largest_difference([result], [target], [output_name])
        if result.dim():
            *row, column = mismatches[0]
            start = column if result.shape[-1] > MAX_ROW_VALUES else 0
            stop = min(start + MAX_ROW_VALUES, result.shape[-1])
            output_name += f"[{', '.join([*map(str, row), f'{start}:{stop}'])}]"
            result = result[tuple(row)][start:stop]
            target = target[tuple(row)][start:stop]
        lines += [f"`{output_name}` is wrong:", f"  expected {format_values(target)}"]
        lines += [f"  found    {format_values(result)}"]
        if format_values(result) == format_values(target):  # rounding hides the difference
            lines += largest_difference
    return lines


def describe_largest_difference(actual, expected, output_names):
    """Print the largest mismatch among all the outputs, with enough digits to show it."""
    candidates = []
    for output_name, result, target in zip(output_names, actual, expected, strict=True):
        differences = (result.double() - target.double()).abs().nan_to_num(torch.inf, torch.inf)
        differences = differences.where(build_mismatch_mask(result, target), 0)
        index = tuple(map(int, torch.unravel_index(differences.argmax(), differences.shape)))
        location = f"{output_name}{list(index) or ''}"
        values = target[index].item(), result[index].item()
        candidates.append((differences[index].item(), location, *values))
    difference, location, expected_value, actual_value = max(candidates)
    if not difference:
        return []
    return [
        f"The largest difference is {difference:.3g}, in `{location}`:",
        f"  expected {expected_value:.7g}",
        f"  found    {actual_value:.7g}",
    ]


# Hints. A mistake is named only if it reproduces the solution's outputs on every case.


def find_hint(name, reference, cases, actual):
    for hint, compute_mistake in MISTAKES.get(name, {}).items():
        mistaken_outputs = (to_tuple(compute_mistake(reference, **case)) for case in cases)
        if all(map(is_close, actual, mistaken_outputs)):
            return hint
    return None


def transform_output(transform):
    """The mistake of applying `transform` to the correct output."""
    return lambda reference, **case: transform(reference(**case))


def patch_reference(owner, attribute, replacement):
    """The mistake of calling `replacement` where the reference calls `owner.attribute`."""

    def compute_mistake(reference, **case):
        with patch.object(owner, attribute, replacement):
            return reference(**case)

    return compute_mistake


def skip_call(*_):
    return None


def build_identity(M):
    return torch.eye(M.shape[-1])


NO_SOFTMAX = {
    "Return the logits, with no softmax.": transform_output(lambda logits: logits.softmax(-1))
}
MISTAKES = {
    "LayerSum.forward": {
        "It is a sum over the layers, and not a mean.": lambda reference, h: reference(h) / len(h),
    },
    "TFMN.intent_head": {"Return the logits, with no sigmoid.": transform_output(torch.sigmoid)},
    "TFMN.fuse": {
        "The state comes first.": lambda reference, h_temp, l_intent: reference(l_intent, h_temp),
    },
    "TFMN.slot_head": {
        **NO_SOFTMAX,
        "It is LeakyReLU, not ReLU.": patch_reference(F, "leaky_relu", F.relu),
    },
    "TFMN.count_head": NO_SOFTMAX,
    "TFMN.top_k": {
        "`p` holds probabilities, so apply no sigmoid.": (
            lambda reference, p, l_count: reference(p.sigmoid(), l_count)
        ),
        "Rank by the sum of the votes, and not by their maximum.": (
            lambda reference, p, l_count: reference(p.amax(1, keepdim=True), l_count)
        ),
        "Sort in descending order.": lambda reference, p, l_count: reference(-p, l_count),
        "Class 0 stands for one intent.": transform_output(
            lambda target: (target[0], target[1] - 1)
        ),
    },
    "train_step": {
        "Gradients accumulate across steps. Call optimizer.zero_grad().": (
            patch_reference(torch.optim.AdamW, "zero_grad", skip_call)
        ),
        "The gradient is not clipped before optimizer.step().": lambda reference, clip: reference(
            0
        ),
        "No weight was updated. Check the order of the calls.": (
            patch_reference(torch.optim.AdamW, "step", skip_call)
        ),
        "clip=0 means no limit.": lambda reference, clip: reference(clip or 1e-20),
    },
    "laplacian": {"Subtract it from I.": lambda reference, A: build_identity(A) - reference(A)},
    "rescale": {
        "The − I is missing.": lambda reference, L: reference(L) + build_identity(L),
        "Subtract the matrix I, and not the number 1.": lambda reference, L: (
            reference(L) + build_identity(L) - 1
        ),
        "λmax is each graph's own, and is not always 2.": lambda reference, L: (
            L - build_identity(L)
        ),
    },
    "GCLSTM.word_step": {
        "Return h first, and then c.": transform_output(lambda target: target[::-1])
    },
    "GCLSTM.sentence_step": {
        "Return g first, and then c_g.": transform_output(lambda target: target[::-1])
    },
    "Decoder.forward": {
        "Return the logits, with no softmax.": transform_output(
            lambda target: [x.softmax(-1) for x in target]
        ),
    },
}


class Grader:
    """The handout's pytest plugin. It runs one test for each gap, and ends with the grade."""

    def __init__(self, gaps, dependencies):
        self.gaps = gaps  # each gap's function, by the prefix of its test's name
        self.dependencies = dependencies  # by a gap's number, the numbers of the gaps that it calls
        self.outcomes = dict.fromkeys(range(1, len(gaps) + 1), "not run")

    def get_dependency_advice(self, number):
        """If gap `number` failed, name the first gap that it calls and that failed too."""
        for dependency in self.dependencies.get(number, ()):
            if self.outcomes[number] == self.outcomes[dependency] == "failed":
                return f"fix gap {dependency} first: gap {number} calls it"
        return ""

    def pytest_collection_modifyitems(self, config, items):
        graded = [item for test in self.gaps for item in items if item.name.startswith(test)]
        config.hook.pytest_deselected(items=[item for item in items if item not in graded])
        items[:] = graded

    def pytest_runtest_logreport(self, report):
        for number, test in enumerate(self.gaps, 1):
            if f"::{test}" in report.nodeid and (report.when == "call" or report.failed):
                self.outcomes[number] = report.outcome
                if advice := self.get_dependency_advice(number):
                    report.longrepr = f"{advice}\n\n{report.longreprtext}"

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.section("grade")
        for number, function in enumerate(self.gaps.values(), 1):
            line = f"gap {number:2}  {self.outcomes[number]:7}  {function}"
            advice = self.get_dependency_advice(number)
            terminalreporter.line(f"{line}  ({advice})" if advice else line)
        passed = list(self.outcomes.values()).count("passed")
        terminalreporter.line(f"total: {passed} of {len(self.gaps)}")
