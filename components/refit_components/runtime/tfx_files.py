"""A file system for TFX over fsspec, so that a pipeline root can be in any bucket. TensorFlow's own has no S3."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import fsspec
from tfx.dsl.io import filesystem, filesystem_registry

from refit_components.runtime.storage import Store

_PRIORITY = 5  # TensorFlow's is 10, and the lower wins


@functools.cache
def register(scheme: str) -> None:
    """Makes TFX use fsspec for paths that start with `SCHEME://`."""
    plugin = type("Bucket", (_Bucket,), {"SUPPORTED_SCHEMES": [f"{scheme}://"]})
    filesystem_registry.DEFAULT_FILESYSTEM_REGISTRY.register(plugin, _PRIORITY)


@contextlib.contextmanager
def _located(path: str) -> Iterator[tuple[Any, str]]:
    """Yields a URL's file system and its path there, and raises TFX's own error for a missing file."""
    try:
        yield fsspec.core.url_to_fs(path, use_listings_cache=False)
    except FileNotFoundError as error:
        raise filesystem.NotFoundError(path) from error


class _Bucket(filesystem.Filesystem):
    """TFX's interface to a bucket. It has no real folders: one exists as long as it holds a file."""

    @staticmethod
    def open(name: str, mode: str = "r") -> Any:
        with _located(name):
            return fsspec.open(name, mode if "b" in mode else f"{mode}t", expand=False, use_listings_cache=False).open()

    @staticmethod
    def copy(src: str, dst: str, overwrite: bool = False) -> None:
        if not overwrite and Store(dst).exists(""):
            raise FileExistsError(dst)
        with _located(src) as (system, source), _located(dst) as (_, target):
            system.cp_file(source, target)

    @staticmethod
    def exists(path: str) -> bool:
        return Store(path).exists("")

    @staticmethod
    def glob(pattern: str) -> list[str]:
        with _located(pattern) as (system, path):
            return [system.unstrip_protocol(found) for found in system.glob(path)]

    @staticmethod
    def isdir(path: str) -> bool:
        with _located(path) as (system, name):
            return bool(system.isdir(name))

    @staticmethod
    def listdir(path: str) -> list[str]:
        return Store(path).names("")

    @staticmethod
    def makedirs(path: str) -> None:
        pass

    mkdir = makedirs

    @staticmethod
    def remove(path: str) -> None:
        Store(path).remove()

    rmtree = remove

    @staticmethod
    def walk(top: str, topdown: bool = True, onerror: Any = None) -> Iterator[tuple[str, list[str], list[str]]]:
        with _located(top) as (system, name):
            for folder, folders, files in system.walk(name, topdown=topdown):
                yield os.path.join(top, os.path.relpath(folder, name)).removesuffix("/."), folders, files
