"""A tiny tokenizer and model, which stand in for the pretrained ones of docs/serving.md."""

WORDS = ["[PAD]", "[UNK]", "a", "the", "cat", "dog", "sat", "on", "mat"]


def tiny_tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]", model_max_length=64)


def tiny_model():
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 384, "intermediate_size": 8, "max_position_embeddings": 64}
    return BertModel(BertConfig(vocab_size=len(WORDS), num_hidden_layers=1, **sizes)).eval()


def prepare(folder, monkeypatch):
    for part in tiny_tokenizer(), tiny_model():
        part.save_pretrained(folder / "tiny")
    return {"sentence-transformers/all-MiniLM-L6-v2": "tiny"}
