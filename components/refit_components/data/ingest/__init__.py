"""The stages from files to an `Examples` artifact, and their cache. It may import all the rest of `data`."""
