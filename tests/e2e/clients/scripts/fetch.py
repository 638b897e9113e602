"""fetch.py LIBRARY URL...: prints each body, or why there is none."""

import importlib
import sys
from urllib.request import urlopen

library, *urls = sys.argv[1:]


def fetch(url):
    if library == "urllib":
        return urlopen(url).read().decode()
    response = importlib.import_module(library).get(url)
    response.raise_for_status()
    return response.text


for url in urls:
    try:
        print(fetch(url))
    except Exception as error:  # noqa: BLE001 - each library has errors of its own
        print("failed", repr(str(error)))
