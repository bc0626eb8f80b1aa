"""Tiny Hugging Face models with random weights, and tokenisers that are learned on the spot."""

import io
import json

import sentencepiece
import tokenizers
import torch
import transformers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

KINDS = ["bert", "distilbert", "roberta", "xlm-roberta"]
NAMES = {"cls": "<s>", "pad": "<pad>", "sep": "</s>", "unk": "<unk>", "mask": "<mask>"}
_BART_SIZES = {"d_model": 32, "dropout": 0.0, "init_std": 0.2} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}


def learn_tokenizer(kind, lines, *, lowercase=False):
    common = {"vocab_size": 400, "special_tokens": list(NAMES.values()), "show_progress": False}
    if kind in ("bert", "distilbert"):
        backend = tokenizers.Tokenizer(models.WordPiece(unk_token="<unk>"))
        backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.decoder, trainer = decoders.WordPiece(), trainers.WordPieceTrainer(**common)
    elif kind == "roberta":
        backend = tokenizers.Tokenizer(models.BPE())
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **common
        )
    else:
        backend = tokenizers.Tokenizer(models.Unigram())
        backend.normalizer = normalizers.NFKC()
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **common)
    backend.train_from_iterator(lines, trainer)
    specials = {f"{name}_token": symbol for name, symbol in NAMES.items()}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="</s>", **specials
    )


def write_masked_lm(folder, kind, lines, *, noise=0.05, **options):
    tokenizer = learn_tokenizer(kind, lines, **options)
    sizes = {"hidden_size": 36, "num_hidden_layers": 2, "num_attention_heads": 3}
    sizes["hidden_dim" if kind == "distilbert" else "intermediate_size"] = 50
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), max_position_embeddings=130, pad_token_id=1, **sizes
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(config)
    for weight in model.parameters():  # Zero biases and unit gains would hide a mix-up.
        weight.data += noise * torch.randn_like(weight)
    model.get_input_embeddings().weight.data *= 4  # They stay frozen, and bound a head's certainty.
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def write_translator(folder, sources, targets):
    """A T5 that knows these few pairs by heart, after the prompt that its config lists."""
    prompt = "into German: "
    tokenizer = learn_tokenizer("xlm-roberta", [prompt, *sources, *targets])
    torch.manual_seed(0)
    config = transformers.T5Config(
        vocab_size=len(tokenizer),
        d_model=32,
        d_kv=8,
        d_ff=64,
        num_layers=1,
        num_heads=4,
        pad_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        dropout_rate=0,
        task_specific_params={"translation_en_to_de": {"prefix": prompt}},
    )
    model = transformers.T5ForConditionalGeneration(config)
    tokenizer.clean_up_tokenization_spaces = True  # as in the real one
    inputs, labels = (
        tokenizer(side, padding=True, return_tensors="pt", return_token_type_ids=False)
        for side in ([prompt + each for each in sources], [each + "</s>" for each in targets])
    )
    return _learn_by_heart(folder, model, tokenizer, inputs, labels)


def write_marian(folder, source, targets):
    """It translates one source into the language of its tag. `targets` go by their tags."""
    folder.mkdir()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([source, *targets.values()]),
        model_writer=(written := io.BytesIO()),
        model_type="word",
        hard_vocab_limit=False,
        minloglevel=2,
    )
    (folder / "pieces").write_bytes(written.getvalue())
    symbols = ["</s>", "<unk>", *targets, *_pieces(source, *targets.values()), "<pad>"]
    (folder / "symbols").write_text(json.dumps({name: at for at, name in enumerate(symbols)}))
    files = (str(folder / name) for name in ("pieces", "pieces", "symbols"))
    tokenizer, pad = transformers.MarianTokenizer(*files), len(symbols) - 1
    torch.manual_seed(0)
    config = transformers.MarianConfig(
        vocab_size=len(symbols), pad_token_id=pad, decoder_start_token_id=pad, **_BART_SIZES
    )
    inputs = tokenizer([f"{tag} {source}" for tag in targets], return_tensors="pt")
    labels = tokenizer(text_target=list(targets.values()), padding=True, return_tensors="pt")
    return _learn_by_heart(folder, transformers.MarianMTModel(config), tokenizer, inputs, labels)


def write_mbart(folder, languages, source, targets):
    """It translates one source into each language of `targets`. With 25 `languages`, its decoder
    starts from the language's token, and with 50, from `</s>` and that token."""
    kind = {25: transformers.MBartTokenizer, 50: transformers.MBart50Tokenizer}[languages]
    codes = ["en_XX", *targets]
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *_pieces(source, *targets.values()), *codes]
    tokenizer = kind(vocab=[(symbol, 0.0) for symbol in symbols], src_lang="en_XX", bos_token="<s>")
    rows = []
    for code, target in targets.items():
        tokenizer.tgt_lang = code
        rows.append(tokenizer(text_target=target).input_ids)
    torch.manual_seed(0)
    start = tokenizer.convert_tokens_to_ids(codes[1] if languages == 25 else "</s>")
    config = transformers.MBartConfig(
        vocab_size=len(tokenizer),
        decoder_start_token_id=start,
        normalize_before=True,
        **_BART_SIZES,
    )
    inputs = tokenizer([source] * len(rows), return_tensors="pt")
    labels = tokenizer.pad({"input_ids": rows}, return_tensors="pt")
    model = transformers.MBartForConditionalGeneration(config)
    return _learn_by_heart(folder, model, tokenizer, inputs, labels)


def _pieces(*lines):
    return sorted({f"▁{word}" for line in lines for word in line.split()})


def _learn_by_heart(folder, model, tokenizer, inputs, labels):
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(150):
        optimiser.zero_grad()
        wanted = labels.input_ids.masked_fill(labels.attention_mask == 0, -100)
        model(**inputs, labels=wanted).loss.backward()
        optimiser.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
