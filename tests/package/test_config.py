import pytest

from joint_slu.config import configure
from joint_slu.errors import InputError
from joint_slu.recipes import MODEL_SPECS
from joint_slu.runs.config_overrides import MODEL_SETTINGS, find_unused_settings, parse_settings


def test_tfmn_paper_recipe_matches_the_paper():
    config = configure("tfmn", "MixATIS", "paper")
    assert (config.epochs, config.batch_size) == (80, 128)
    assert (config.lr, config.encoder_lr) == (2e-5, 2e-5)
    assert (config.frozen, config.layers) == (0.5, 4)
    assert (config.intent_weight, config.slot_weight, config.count_weight) == (0.6, 1, 1)
    config = configure("tfmn", "MixSNIPS", "paper")
    assert (config.intent_weight, config.slot_weight, config.count_weight) == (0.7, 0.9, 1)


def test_graph2seq_paper_recipe_matches_the_paper():
    config = configure("graph2seq", "ATIS", "paper")
    assert (config.width, config.decoder_width, config.steps, config.order) == (200, 90, 6, 2)
    assert (config.dropout, config.tanh) == (0.5, False)
    assert (config.batch_size, config.lr, config.beta2, config.eps) == (32, 1e-3, 0.98, 1e-9)
    config = configure("graph2seq", "SNIPS", "paper")
    assert (config.decoder_width, config.steps) == (124, 7)


@pytest.mark.parametrize("model", ["tfmn", "bert", "graph2seq"])
def test_paper_recipes_add_nothing(model):
    config = configure(model, "ATIS", "paper")
    assert not any([config.swap, config.viterbi, config.crf, config.warmup, config.decay])
    assert not any([config.weight_decay, config.clip, config.min_steps])
    assert not any([config.resample, config.norm, config.mix])


@pytest.mark.parametrize(
    "data, epochs", [("ATIS", 7), ("SNIPS", 5), ("snips", 5), ("MixATIS", 4), ("MIXSNIPS", 1)]
)
def test_dataset_overrides_apply_to_tfmn_and_the_baseline(data, epochs):
    tfmn, baseline = (configure(model, data, "best") for model in ("tfmn", "bert"))
    assert (tfmn.epochs, tfmn.frozen, tfmn.crf) == (epochs, 0, True)
    assert vars(baseline) == vars(tfmn) | {"model": "bert"}


@pytest.mark.parametrize("name", MODEL_SPECS)
def test_model_reads_the_settings_that_it_declares(build_model, sample, name):
    gold = sample["train"][:2]
    base_model = build_model(name)
    accessed_keys = set()

    class RecordingConfig(dict):
        def __getattr__(self, key):
            if key not in self:  # as for a loss term that has no weight
                raise AttributeError(key)
            accessed_keys.add(key)
            return self[key]

    for overrides in ({}, {"top_k": False, "graph": "window"}):
        config = RecordingConfig(vars(base_model.config) | overrides)
        model = type(base_model)(config, base_model.labels, base_model.encoder)
        batch = model.prepare([e.words for e in gold])
        assert model.loss(batch, model.prepare_targets(gold)) > 0 and model.decode(batch)
    assert find_unused_settings(name, accessed_keys) == []
    # The encoder and the training loop read these on the model's behalf.
    indirect = "resample growth labels phrases spelling typos off_topic negation leeway".split()
    assert MODEL_SETTINGS[name] - accessed_keys <= set(indirect)


def test_mix_adds_epochs_to_short_recipes_unless_overridden():
    assert configure("tfmn", "SNIPS", "small", mix=True).epochs == 5
    assert configure("tfmn", "SNIPS", "small", mix=True, epochs=3).epochs == 3
    assert configure("tfmn", "SNIPS", "small").epochs == 2
    assert configure("tfmn", "SNIPS", "paper", mix=True).epochs == 80


def test_parsed_settings_are_typed_and_override_the_recipe():
    settings = parse_settings(["lr=1e-2", "viterbi=False", "epochs=3", "encoder=a=b"])
    config = configure("tfmn", "sample", "small", **settings)
    assert (config.lr, config.viterbi, config.epochs, config.encoder) == (0.01, False, 3, "a=b")


@pytest.mark.parametrize(
    "assignment, message",
    [
        ("dropuot=0.1", "no setting named 'dropuot'; try dropout"),
        ("lr", "has no value"),
        ("model=bert", "use --model"),
        ("epochs=1.5", "must be an integer"),
        ("viterbi=maybe", "must be true or false"),
        ("epochs=0", "must be at least 1"),
        pytest.param("epochs=" + "9" * 400, "must be from 1 to 4294967296", id="400 digits"),
        ("width=100000000", "must be from 1 to 10000"),
        ("lr=1e300", "must be from 0 to 1e.30"),
        ("swap=30", "must be from 0 to 1"),
        ("swap=3 swap_open=true", "must be from 0 to 1"),
        ("lr=nan", "must be at least 0"),
        ("graph=tree", "must be dependency or window"),
        ("decoder=gru", "must be joint, slots or none"),
        ("width=64", "multiple of 5"),
        ("crf=true viterbi=false", "needs viterbi"),
        ("mix=true", "needs --model tfmn"),
    ],
)
def test_configure_rejects_an_invalid_setting(assignment, message):
    with pytest.raises(InputError, match=message):
        configure("graph2seq", "sample", **parse_settings(assignment.split()))


def test_graph2seq_best_recipe_fine_tunes_except_on_atis():
    assert [configure("graph2seq", data, "best").frozen for data in ("SNIPS", "mine")] == [0, 0]
    best, fast = (vars(configure("graph2seq", "ATIS", recipe)) for recipe in ("best", "fast"))
    assert {key for key in best if best[key] != fast[key]} == {"recipe", "encoder_lr"}
