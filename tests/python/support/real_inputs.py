"""Photographs and sentences for pretrained models. Those for calibration share nothing with those for testing."""

import numpy as np

CALIBRATION_PHOTOGRAPHS = ("coffee", "rocket", "camera")
TEST_PHOTOGRAPHS = ("astronaut", "chelsea", "coins", "hubble_deep_field", "immunohistochemistry", "retina", "brick")
SENTENCES = [
    "A man is playing a guitar on the street.",
    "How do I reset the password of my account?",
    "The committee postponed its decision until next spring.",
    "Photosynthesis turns light into chemical energy.",
    "She ordered soup, bread and a glass of water.",
    "Interest rates rose for the third month running.",
    "Two dogs chase a ball across a muddy field.",
    "The train to the airport leaves every ten minutes.",
]
CALIBRATION_TEXTS = [
    *(" ".join(SENTENCES[i : i + 2]) for i in range(0, 8, 2)),
    "The acting is wooden, the plot makes no sense, and I checked my watch a dozen times before the end.",
    "A warm and funny film, with a cast that clearly loved every minute of making it.",
    "Bees visit flowers to collect nectar, and carry pollen from one plant to the next as they go.",
    "To make the sauce, melt the butter, stir in the flour and add the milk a little at a time.",
    "The hotel was clean enough, but the staff were rude and the breakfast was cold.",
    "In 1969 two astronauts spent about 21 hours on the Moon while a third waited in orbit.",
    "Please send me the report by Friday, so that I can read it before we meet the auditors.",
    "I expected very little from this novel and ended up staying awake all night to finish it.",
]
TEST_TEXTS = [
    "This is the best meal that I have eaten in years, and the waiter could not have been kinder.",
    "A dull, overlong sequel that wastes a fine cast on jokes that were stale twenty years ago.",
    "The battery died after two weeks and nobody at the shop would answer my calls.",
    "It starts slowly, but by the last act I was on the edge of my seat.",
    "The bicycle began as a wooden machine with two wheels and no pedals. Riders pushed it along with their feet. "
    "Pedals were added in France, and the front wheel grew larger so that each turn would carry the rider further.",
    "Rivers carry sand and mud down to the sea, where the current slows and the load settles to form a delta. "
    "Farmers have always prized such land, although it floods, because the soil is renewed every year.",
    "What a charming little museum! The children did not want to leave.",
    "The bridge will be closed on Sunday while engineers replace the cables on its northern side.",
]


def crops(photographs, each):
    import skimage
    from PIL import Image

    rng = np.random.default_rng(0)
    for name in photographs:
        image = Image.fromarray(getattr(skimage.data, name)()).convert("RGB")
        for _ in range(each):
            side = rng.uniform(0.4, 1) * min(image.size)
            left, top = (rng.uniform(0, size - side) for size in image.size)
            pixels = np.asarray(image.resize((224, 224), box=(left, top, left + side, top + side))) / 255
            pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
            yield {"image": pixels.astype(np.float32).transpose(2, 0, 1)[None].copy()}


def token_ids(model, texts):
    """An array of one row for each text."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    return [np.array([tokenizer(text).input_ids]) for text in texts]
