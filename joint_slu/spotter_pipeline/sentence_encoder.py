"""Spotter's encoder, which also embeds whole sentences."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from joint_slu.devices import move_to_device
from joint_slu.encoder import Encoder
from joint_slu.slu import Words
from joint_slu.spotter_pipeline.tokenization import TypedTextTokenizer
from joint_slu.tokenization import SubwordTokenizer, TokenBatch, batch_indices_by_length


class SentenceEncoder(Encoder):
    def __init__(self, bert: Any, tokenizer: SubwordTokenizer, config: Any) -> None:
        if config.spelling:
            tokenizer = TypedTextTokenizer.from_tokenizer(tokenizer)
        super().__init__(bert, tokenizer, config)

    @torch.no_grad()
    def embed(self, utterances: Sequence[Words]) -> Tensor:
        """(len(utterances), H): each sentence embedding, which is the L2-normalized mean token."""
        self.eval()
        sums = torch.zeros(len(utterances), self.hidden_size, device=self.device)
        lengths = [self.tokenizer.count_tokens(words) for words in utterances]
        max_tokens = self.tokenizer.max_tokens  # a label's description may be longer
        for indices in batch_indices_by_length(lengths):
            arrays = self.tokenizer([utterances[index] for index in indices])
            inputs = TokenBatch(*(move_to_device(x[:, :max_tokens], self.device) for x in arrays))
            states = self.compute_hidden_states(inputs)[-1]
            sums[indices] = (states * inputs.attention_mask[..., None]).sum(1).float()
        return F.normalize(sums, dim=-1)
