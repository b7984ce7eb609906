import copy
import shutil
import socket
import time
from contextlib import nullcontext
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import Mock

import huggingface_hub
import pytest
import torch
from basics import TINY_ENCODER
from conftest import make_row
from helpers import train_run
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoTokenizer

from joint_slu.config import Config
from joint_slu.devices import move_batch
from joint_slu.encoder import Encoder
from joint_slu.errors import InputError
from joint_slu.inference.predictor import Predictor
from joint_slu.pretrained import load_pretrained, read_tokenizer

OTHER_ENCODERS = [
    "FacebookAI/roberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",  # XLM-R's tokenizer
    "google-bert/bert-base-multilingual-cased",
    "distilbert/distilbert-base-uncased",
    "sentence-transformers/all-mpnet-base-v2",
    "answerdotai/ModernBERT-base",
    "albert/albert-base-v2",
]


@pytest.fixture(scope="module")
def encoder(tiny_encoder):
    return Encoder.pretrained(Config(encoder=tiny_encoder)).eval()


def prepare_words(encoder, words):
    return move_batch(encoder.tokenizer([words]), encoder.device)


def test_word_state_is_the_first_subword_state(encoder, tiny_encoder):
    words = ("to", "st.", "obispo", "now")
    inputs = AutoTokenizer.from_pretrained(tiny_encoder)(" ".join(words), return_tensors="pt")
    bert = AutoModel.from_pretrained(tiny_encoder)
    hidden = bert(**inputs, output_hidden_states=True).hidden_states
    first_subwords = [inputs.word_ids().index(i) for i in (0, 1, 3, 4)]  # word 2 is the "."
    states = encoder(prepare_words(encoder, words), 2)
    torch.testing.assert_close(states.words, torch.stack(hidden[1:])[:, :, first_subwords])
    torch.testing.assert_close(states.cls, hidden[-1][:, 0])


def test_word_with_no_subwords_is_encoded_as_unk(encoder):
    input_ids, word_starts = encoder.tokenizer.encode_utterance(("to", "\u200b", "oslo"))
    tokens = [encoder.tokenizer.backend.id_to_token(input_ids[i]) for i in word_starts]
    assert tokens == ["to", "[UNK]", "oslo"]


def test_special_tokens_in_an_utterance_are_encoded_as_text(encoder):
    input_ids, _ = copy.deepcopy(encoder.tokenizer).encode_utterance(("[SEP]",))
    tokens = [encoder.tokenizer.backend.id_to_token(i) for i in input_ids]
    assert tokens == ["[CLS]", "[", "sep", "]", "[SEP]"]


def test_length_error_names_the_exceeded_limit(encoder):
    utterances = [("a",) * 256, ("a",) * 257, ("a.",) * 255, ("a.",) * 256]
    assert list(map(encoder.tokenizer.get_length_error, utterances)) == [
        None,
        "more words than the limit of 256",
        None,
        "514 subword tokens, and the encoder's limit is 512",
    ]


@pytest.mark.parametrize("dropout", [True, False])
def test_encoder_dropout_can_be_disabled(build_model, dropout):
    model = build_model(encoder_dropout=dropout, dropout=0.0).train()
    batch = model.prepare([("play", "jazz")])
    assert torch.equal(model(batch).slot, model(batch).slot) != dropout


def test_cached_encoder_loads_without_a_hub_request(tiny_encoder, monkeypatch):
    requested_urls = []
    client = type(huggingface_hub.get_session())
    monkeypatch.setattr(
        client, "send", lambda self, request, **_: requested_urls.append(request.url)
    )
    assert Encoder.pretrained(Config(encoder=TINY_ENCODER)).num_layers == 2
    assert requested_urls == []


@pytest.mark.parametrize("pattern", ["*.safetensors", "tok*", "config.json"])
def test_incomplete_encoder_directory_is_rejected(tiny_encoder, tmp_path, pattern):
    shutil.copytree(
        tiny_encoder, tmp_path / "e", ignore=shutil.ignore_patterns(pattern, "vocab.txt")
    )
    with pytest.raises(InputError, match="cannot load the encoder .* check the directory"):
        Encoder.pretrained(Config(encoder=str(tmp_path / "e")))


def test_sentencepiece_only_directory_error_names_the_package(other_encoder, tmp_path):
    if find_spec("sentencepiece"):
        pytest.skip("sentencepiece is installed")
    shutil.copytree(
        other_encoder(OTHER_ENCODERS[-1]), tmp_path / "e", ignore=shutil.ignore_patterns("tok*")
    )
    shutil.copy(huggingface_hub.hf_hub_download(OTHER_ENCODERS[-1], "spiece.model"), tmp_path / "e")
    with pytest.raises(InputError, match="SentencePiece model.* pip install sentencepiece"):
        Encoder.pretrained(Config(encoder=str(tmp_path / "e")))


def test_offline_hub_request_is_not_retried(monkeypatch):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused_socket.getsockname()[1]}/config.json"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *_: url)
        monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("the request was retried"))
        with pytest.raises(InputError, match="refused.* check the name and the network"):
            Encoder.pretrained(Config(encoder="not/cached"))


def test_first_download_is_logged_with_progress_bars(monkeypatch, capsys):
    def load_weights(name, local_files_only=False):
        assert not local_files_only and not huggingface_hub.utils.are_progress_bars_disabled()
        return "downloaded"

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda *_, **__: None)
    assert load_pretrained("not/cached", "weights", load_weights) == "downloaded"
    assert "downloading the encoder not/cached" in capsys.readouterr().err


def test_non_contiguous_weights_train_identically(
    tiny_encoder, make_config, small_splits, tmp_path
):
    shutil.copytree(tiny_encoder, tmp_path / "e", ignore=shutil.ignore_patterns("*.safetensors"))
    weights = load_file(f"{tiny_encoder}/model.safetensors")
    torch.save(
        {k: w.t().contiguous().t() for k, w in weights.items()}, tmp_path / "e/pytorch_model.bin"
    )
    for name, directory in {"a": tiny_encoder, "b": str(tmp_path / "e")}.items():
        train_run(
            make_config(encoder=directory, epochs=1), small_splits, tmp_path / name, device="cpu"
        )
    torch.testing.assert_close(*(load_file(tmp_path / f"{n}/model.safetensors") for n in "ab"))


@pytest.mark.parametrize("name", OTHER_ENCODERS)
def test_other_architectures_tokenize_train_save_load_and_predict(
    other_encoder, make_config, tmp_path, name
):
    examples = [
        make_row("météo à Orléans/B-city", "weather"),
        make_row("погода в Нижнем/B-city Новгороде/I-city", "weather"),
        make_row("दिल्ली/B-city का टिकट", "ticket"),
        make_row("去 北/B-city 京/I-city 的 票", "ticket"),
    ]
    expected = {
        "me\u0301te\u0301o à Orle\u0301ans !": [("Orle\u0301ans", 10, 18)],
        "погода в  Нижнем Новгороде?": [("Нижнем Новгороде", 10, 26)],
        "दिल्ली का टिकट": [("दिल्ली", 0, 6)],
        "去北京的票。": [("北京", 1, 3)],
    }
    config = make_config(
        encoder=other_encoder(name), epochs=1, min_steps=60, batch_size=4, swap=0.0, lr=1e-2
    )
    train_run(config, {"train": examples, "dev": examples}, tmp_path)
    predictor = Predictor(tmp_path)
    for text in list(expected)[: 4 if "multilingual" in name else 1]:
        slots = [(s["value"], s["start"], s["end"]) for s in predictor(text)["slots"]]
        assert slots == expected[text]

    encoder = predictor.model.encoder
    reference = Tokenizer.from_file(f"{other_encoder(name)}/tokenizer.json")
    tokenizer = encoder.tokenizer
    reference.no_padding()
    words = ("play", "jazz", "in", "zürich")
    assert (
        tokenizer.encode_utterance(words).input_ids == reference.encode(" play jazz in zürich").ids
    )
    input_ids, _ = tokenizer.encode_utterance(
        ("<s>", "</s>", "<mask>", "[SEP]", "[CLS]", "<pad>", "\0")
    )
    assert set(input_ids[1:-1]) & set(tokenizer.special_tokens) <= {tokenizer.unk_id}
    assert "unk" in reference.id_to_token(tokenizer.unk_id).lower()
    assert tokenizer.max_tokens == (8192 if "Modern" in name else 512)
    assert encoder(prepare_words(encoder, ("a",) * 510), 1).words.shape == (1, 1, 510, 24)


def test_probe_has_a_timeout_and_reports_a_gated_model(monkeypatch):
    def raise_gated(url, timeout):
        timeouts.append(timeout)
        raise huggingface_hub.errors.GatedRepoError("401", response=Mock(headers={}))

    timeouts = []
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", raise_gated)
    with pytest.raises(InputError, match="is gated; accept its terms"):
        Encoder.pretrained(Config(encoder="not/cached"))
    assert timeouts == [60]


@pytest.mark.parametrize("status, is_transient", [(429, True), (503, True), (404, False)])
def test_probe_leaves_transient_errors_to_the_client(monkeypatch, status, is_transient):
    def raise_http_error(url, timeout):
        response = Mock(headers={}, status_code=status)
        raise huggingface_hub.errors.HfHubHTTPError(str(status), response=response)

    def load_weights(name, local_files_only=False):
        assert not local_files_only
        assert huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT * 1000 < 2**31
        return "downloaded"

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", raise_http_error)
    with nullcontext() if is_transient else pytest.raises(InputError, match="404"):
        assert load_pretrained("not/cached", "weights", load_weights) == "downloaded"


@pytest.mark.parametrize(
    "model_type, settings",
    [
        ("xlnet", dict(d_model=8, n_layer=1, n_head=1, d_inner=8)),
        ("gpt2", dict(n_embd=8, n_layer=1, n_head=1)),
        ("t5", dict(d_model=8, num_layers=1, num_heads=1, d_ff=8)),
    ],
)
def test_other_architectures_are_rejected_with_that_cause(
    tiny_encoder, tmp_path, model_type, settings
):
    AutoModel.from_config(AutoConfig.for_model(model_type, **settings)).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tiny_encoder).save_pretrained(tmp_path)
    with pytest.raises(
        InputError, match=rf"^the encoder .* \({model_type}\) is not built like BERT"
    ):
        Encoder.pretrained(Config(encoder=str(tmp_path)))


def test_encoder_without_a_fast_tokenizer_is_rejected(make_config, monkeypatch):
    slow_tokenizer = SimpleNamespace(cls_token="[CLS]", sep_token="[SEP]")
    monkeypatch.setattr(
        "joint_slu.pretrained.AutoTokenizer.from_pretrained", lambda *_, **__: slow_tokenizer
    )
    with pytest.raises(InputError, match="^the encoder .* has no fast tokenizer"):
        Encoder.pretrained(make_config())


def test_tokenizer_larger_than_the_embedding_matrix_is_rejected(tiny_encoder, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(shutil.copytree(tiny_encoder, tmp_path / "more"))
    tokenizer.add_tokens(["hiphop"])
    tokenizer.save_pretrained(tmp_path / "more")
    with pytest.raises(InputError, match="30,523 tokens, and embeddings for 30,522"):
        Encoder.pretrained(Config(encoder=str(tmp_path / "more")))


def test_read_tokenizer_loads_no_weights(tiny_encoder, tmp_path):
    shutil.copytree(tiny_encoder, tmp_path / "e", ignore=shutil.ignore_patterns("*.safetensors"))
    tokenizer = read_tokenizer(str(tmp_path / "e"))
    assert (tokenizer.count_tokens(("to", "obispo")), tokenizer.max_tokens) == (6, 512)
