from itertools import count
from types import SimpleNamespace

from experiments import benchmark
from experiments.benchmark import PlainModel
from joint_slu import slu


def test_run_interleaved_discards_the_warm_up_round():
    clock = count()
    assert benchmark.run_interleaved(2, a=clock, b=clock) == {"a": [2, 4], "b": [3, 5]}


def test_plain_model_trains_the_same_layers_and_learns(build_model, tiny_encoder, sample):
    encoder = build_model(recipe="fast").encoder
    plain = PlainModel(tiny_encoder, slu.Labels.of(sample["train"]), encoder.frozen_count)
    trained = [
        {name for name, p in bert.named_parameters() if p.requires_grad and "pooler" not in name}
        for bert in (encoder.bert, plain.bert)
    ]
    assert trained[0] == trained[1] != set()
    losses = [plain.train_step(sample["train"][:8]) for _ in range(20)]
    assert sum(losses[-5:]) < sum(losses[:5])


def test_training_rate_counts_every_word(build_model, sample, monkeypatch):
    clock = iter([0.0, 0.0, 5.0, 6.0])  # augmenting takes no time, and the round a second
    monkeypatch.setattr(benchmark, "time", SimpleNamespace(perf_counter=clock.__next__))
    model, train = (
        build_model(recipe="fast", resample=False, swap=0.0, joins=0.0),
        sample["train"][:32],
    )
    assert next(benchmark.measure_our_training(model, train, 1)) == sum(len(e.words) for e in train)
