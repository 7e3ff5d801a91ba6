"""Fit the merge, border and quality networks to the shipped U-Net, and overwrite their weights."""

import multiprocessing
import os
from functools import cache, partial

import numpy as np
from border_targets import make_border_example
from fit_border_network import fit_border_network
from fit_merge_network import fit_merge_network, make_merge_example
from fit_quality_network import fit_quality_network, make_quality_example
from traced_fields import make_predicted_field, trace_field
from work_files import load_or_compute, read_pickle

from tj_skeleton.grading import border_network
from tj_skeleton.measures import quality
from tj_skeleton.tracing import merge_network

FIELD_COUNT = 2400
read_real_images = cache(read_pickle)  # once in each worker process


def load_predicted_field(labels_path, index):
    return load_or_compute(
        labels_path.with_name(f"field-{index}.pickle"),
        lambda: make_predicted_field(index, read_real_images(labels_path)),
    )


def load_traced_field(labels_path, index):
    return load_or_compute(
        labels_path.with_name(f"traced-field-{index}.pickle"),
        lambda: (field := load_predicted_field(labels_path, index)) and trace_field(field),
    )


def make_field_example(load_field, make_example, index):
    return (field := load_field(index)) and make_example(field)


def train_network(module, load_field, make_example, fit_network, labels_path):
    """Write `module.WEIGHTS_PATH`. New worker processes read the weights of the earlier networks."""

    def collect_examples():
        task = partial(make_field_example, partial(load_field, labels_path), make_example)
        with multiprocessing.get_context("spawn").Pool() as pool:
            return list(filter(None, pool.imap(task, range(FIELD_COUNT))))

    examples_path, weights_path = (
        labels_path.with_name(f"{module.WEIGHTS_PATH.stem}-{kind}.pickle")
        for kind in ("examples", "weights")
    )
    weights = load_or_compute(
        weights_path, lambda: fit_network(load_or_compute(examples_path, collect_examples))
    )
    np.savez(module.WEIGHTS_PATH, **weights)


def train_small_networks(labels_path):
    """`labels_path` holds the `RealImage`s by name. The intermediate files go beside it."""
    os.environ["OMP_NUM_THREADS"] = "1"  # for the worker processes
    for stage in (
        (merge_network, load_predicted_field, make_merge_example, fit_merge_network),
        (border_network, load_traced_field, make_border_example, fit_border_network),
        (quality, load_traced_field, make_quality_example, fit_quality_network),
    ):
        train_network(*stage, labels_path)
