"""Plates drawn with Pillow, which share no code with those that a reader prints for itself."""

import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

FONT = findfont("DejaVu Sans Mono:bold")


def plate(text, font=FONT, squeeze=1.0):
    """Dark capitals 29 pixels high. In the default font the pitch is 24, from column 16."""
    face = ImageFont.truetype(font, 40)
    sheet = Image.new("L", (round(face.getlength(text)) + 32, 60), 230)
    draw = ImageDraw.Draw(sheet)
    draw.rectangle((2, 2, sheet.width - 3, 57), outline=30, width=2)
    draw.text((16, 44), text, 20, face, "ls")
    return sheet.resize((round(sheet.width * squeeze), 60))


def scene(photo, *placed):
    """A photograph with each (plate, left, top, degrees) pasted on it."""
    sheet = Image.fromarray((photo * 255).astype(np.uint8))
    for picture, left, top, degrees in placed:
        turned = picture.convert("LA").rotate(degrees, Image.Resampling.BILINEAR, expand=True)
        sheet.paste(turned, (left, top), turned)
    return np.asarray(sheet)
