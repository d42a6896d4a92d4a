"""Random image-text models of three families, saved as transformers saves them. Most answers take several tokens."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from probe.observers import wordings

TEXT = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "pad_token_id": 0,
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION |= {"image_size": 32, "patch_size": 8}


def template(picture):
    return (
        "{% for message in messages %}User: {% for part in message.content %}"
        f"{{{{ part.text if part.type == 'text' else '{picture}' }}}}"
        "{% endfor %}\n{% endfor %}Assistant:"
    )


def tokenizer(*special):
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<pad>", "<eos>", "<bos>", *special], initial_alphabet=alphabet)
    bpe.train_from_iterator([*wordings.OF_PAIRS, *wordings.OF_QUARTERS, "top-left bottom-right Top Same"], trainer)
    return hf.PreTrainedTokenizerFast(tokenizer_object=bpe, pad_token="<pad>", eos_token="<eos>", bos_token="<bos>")


def idefics():
    """SmolVLM's family, which cuts tiles."""
    images = hf.Idefics3ImageProcessor(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    processor = hf.Idefics3Processor(images, tokenizer(), image_seq_len=4, chat_template=template("<image>"))
    text = TEXT | {"model_type": "llama", "vocab_size": len(processor.tokenizer)}
    options = {"image_token_id": processor.image_token_id, "pad_token_id": 0, "scale_factor": 2}
    return processor, hf.Idefics3Config(text_config=text, vision_config=dict(VISION), **options)


def qwen():
    """Its positions have three axes."""
    marks = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
    words, images = tokenizer(*marks), hf.Qwen2VLImageProcessor(size={"shortest_edge": 784, "longest_edge": 112**2})
    processor = hf.Qwen2VLProcessor(
        images, words, hf.Qwen2VLVideoProcessor(), chat_template=template("".join(marks[:3]))
    )
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 100.0}
    text = TEXT | {"vocab_size": len(words), "rope_parameters": rope, "bos_token_id": 2, "eos_token_id": 1}
    vision = {"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2}
    names = ["vision_start_token_id", "image_token_id", "vision_end_token_id", "video_token_id"]
    ids = dict(zip(names, words.convert_tokens_to_ids(marks), strict=True))
    return processor, hf.Qwen2VLConfig(text_config=text, vision_config=vision, **ids)


def paligemma():
    """It has no chat template, and its picture attends to the question, so no prefix can be shared."""
    images = hf.SiglipImageProcessor(size={"height": 32, "width": 32})
    images.image_seq_length = 16
    processor = hf.PaliGemmaProcessor(images, tokenizer())
    text = TEXT | {"model_type": "gemma", "vocab_size": len(processor.tokenizer)}
    options = {"image_token_index": processor.image_token_id, "projection_dim": 32, "hidden_size": 32}
    return processor, hf.PaliGemmaConfig(text_config=text, vision_config=dict(VISION), **options)


def save(family, folder):
    processor, config = family()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = hf.AutoModelForImageTextToText.from_config(config)
        for weight in network.parameters():
            if weight.dim() > 1:
                torch.nn.init.normal_(weight, std=0.25)  # so that the picture and each position matter
    network.generation_config.update(eos_token_id=1, pad_token_id=0)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
