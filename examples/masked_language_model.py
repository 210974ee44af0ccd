"""Rank variants of a protein and fill in three of its residues with ESM-2. It needs `transformers`.

ESM-2 was trained with few masks, so its bound is loose. Another masked language model needs only its own name and text.
"""

import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from wfverify import Discrete, Predictor, generate, negative_elbo, rates

NAME = "facebook/esm2_t6_8M_UR50D"
UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"

tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForMaskedLM.from_pretrained(NAME)
process = Discrete(rates.absorbing(model.config.vocab_size))
predictor = Predictor(model, takes=("state", "mask"), mask_id=tokenizer.mask_token_id, repeat_rows=True)

variants = {
    "wild type": UBIQUITIN,
    "K48R": UBIQUITIN[:47] + "R" + UBIQUITIN[48:],
    "G47W L50P": UBIQUITIN[:46] + "WKQP" + UBIQUITIN[50:],
    "last 30 cut": UBIQUITIN[:-30],
    "reversed": UBIQUITIN[::-1],
}
text = tokenizer(list(variants.values()), padding=True, return_special_tokens_mask=True, return_tensors="pt")
# The tokens that mark the two ends are shown, but not scored.
options = {"mask": text.attention_mask, "given": text.special_tokens_mask}
found = negative_elbo(process, predictor, text.input_ids, passes=64, rng=0, **options)
for name, nats, stderr in zip(variants, found.per_sequence, found.per_sequence_stderr, strict=True):
    print(f"{name:12} {nats:.3f} ± {stderr:.3f} nats a residue")

# Four draws of residues 47 to 49, from three calls of the model.
fixed = torch.tile(text.input_ids[0], (4, 1))
fixed[:, 47:50] = -1
filled = generate(process, predictor, fixed=fixed, rng=0)
print(UBIQUITIN[46:49], "->", tokenizer.batch_decode(filled[:, 47:50]))
