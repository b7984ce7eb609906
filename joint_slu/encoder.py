"""Token IDs to a pretrained encoder's per-word states.

Shapes: B utterances, N words, P tokens, J layers, H hidden size.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import TokenizersBackend

from joint_slu import elmo
from joint_slu.config import Config
from joint_slu.pretrained import load_pretrained, read_tokenizer, read_transformer
from joint_slu.tokenization import SubwordTokenizer, validate_batch

# These have BERT's attention, which adds a 4-D mask to its scores. ModernBERT and DeBERTa do not.
BERT_MODEL_TYPES = ("bert", "roberta", "xlm-roberta")
FUSED_ATTENTION_DEVICES = ("cuda",)  # on utterances this short, a CPU is faster with eager


class EncoderOutput(NamedTuple):
    words: Tensor  # (J, B, N, H) each word's first subword, in the top J layers
    cls: Tensor  # (B, H) the first token, in the last layer
    mask: Tensor  # (B, N) false at padding


class Encoder(nn.Module):
    """BERT, or anything built like it, with its embeddings and bottom layers frozen."""

    def __init__(self, bert: Any, tokenizer: SubwordTokenizer, config: Config) -> None:
        super().__init__()
        self.bert = bert
        self.tokenizer = tokenizer
        self.use_dropout = config.encoder_dropout
        self.num_layers: int = bert.config.num_hidden_layers
        self.hidden_size: int = bert.config.hidden_size
        self.architecture = bert.config.to_diff_dict()  # enough to build it again
        self.has_bert_attention = bert.config.model_type in BERT_MODEL_TYPES

        bert.pooler = None  # unused
        # ALBERT's layers share their weights, so its list of layers has one entry.
        list_length = getattr(bert.config, "num_hidden_groups", self.num_layers)
        lists = {name: m for name, m in bert.named_modules() if isinstance(m, nn.ModuleList)}
        self.layers_name = next(name for name in lists if len(lists[name]) == list_length)
        self.frozen_count = int(config.frozen * list_length)
        bert.requires_grad_(False)
        self.layers[self.frozen_count :].requires_grad_(True)

    @property
    def layers(self) -> nn.ModuleList:
        return self.bert.get_submodule(self.layers_name)

    @property
    def device(self) -> torch.device:
        return self.bert.device

    @classmethod
    def pretrained(cls, config: Config) -> "Encoder":
        """The encoder that `config` names, from a directory, the model cache or the hub."""
        tokenizer = load_pretrained(config.encoder, "tokenizer", read_tokenizer)
        return cls(load_pretrained(config.encoder, "weights", read_transformer), tokenizer, config)

    def save_pretrained(self, directory: str | Path) -> None:
        """Write the transformer and its tokenizer, for AutoModel, AutoTokenizer and --encoder."""
        tokenizer = self.tokenizer
        ids = {name: getattr(tokenizer, f"{name}_id") for name in ("cls", "sep", "pad", "unk")}
        for token_id, token in tokenizer.special_tokens.items():
            if "mask" in token.lower():
                ids["mask"] = token_id
        tokens = {f"{name}_token": tokenizer.backend.id_to_token(i) for name, i in ids.items()}
        options = dict(tokenizer_object=tokenizer.backend, model_max_length=tokenizer.max_tokens)
        TokenizersBackend(**options, **tokens).save_pretrained(directory)
        self.bert.save_pretrained(directory)

    def train(self, mode: bool = True) -> "Encoder":
        super().train(False)  # the frozen layers never have dropout
        self.layers[self.frozen_count :].train(mode and self.use_dropout)
        return self

    def forward(self, inputs: Any, layer_count: int) -> EncoderOutput:
        hidden = self.compute_hidden_states(inputs)[-layer_count:]
        index = inputs.word_starts[..., None].expand(-1, -1, self.hidden_size)  # (B, N, H)
        words = torch.stack([h.gather(1, index) for h in hidden])
        return EncoderOutput(words.float(), hidden[-1][:, 0].float(), inputs.word_starts > 0)

    def compute_hidden_states(self, inputs: Any) -> Sequence[Tensor]:
        """The states before the first layer, and after each one, all (B, P, H)."""
        validate_batch(inputs)
        bert = self.bert
        mask = inputs.attention_mask
        if self.has_bert_attention:
            # An additive (B, 1, 1, P) mask. A 2-D one makes transformers synchronize with the GPU.
            zeros = torch.zeros_like(mask, dtype=bert.dtype)
            mask = zeros.masked_fill(~mask, torch.finfo(bert.dtype).min)[:, None, None]
            backend = "sdpa" if mask.device.type in FUSED_ATTENTION_DEVICES else "eager"
            if bert.config._attn_implementation != backend:
                bert.set_attn_implementation(backend)
        # Not cuDNN's kernel, which builds a new plan for each batch shape.
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            output = bert(inputs.input_ids, attention_mask=mask, output_hidden_states=True)
        return output.hidden_states


def load_encoder(config: Config) -> Any:
    """The pretrained encoder that `config` names: a transformer, or ELMo."""
    return elmo.load_elmo(config) if elmo.is_elmo(config.encoder) else Encoder.pretrained(config)
