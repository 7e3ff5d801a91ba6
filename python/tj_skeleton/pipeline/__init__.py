"""The analysis, from pixels to tables. `analysis` has the order of the stages."""

from tj_skeleton.pipeline.analysis import (
    analyze_in_blocks,
    analyze_scan,
    project_stack,
    run_inference,
)
from tj_skeleton.pipeline.block_analysis import GlobalContext, InferenceResult, build_result
from tj_skeleton.pipeline.prediction import predict_maps

__all__ = [
    "GlobalContext",
    "InferenceResult",
    "analyze_in_blocks",
    "analyze_scan",
    "build_result",
    "predict_maps",
    "project_stack",
    "run_inference",
]
