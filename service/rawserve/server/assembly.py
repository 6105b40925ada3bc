"""Making the parts of a serving process from its settings."""

from rawserve.artifact.devices import CPU, CUDA
from rawserve.server.settings import BATCH_ROWS, BATCH_VALUES, ONE_CORE_JOINED_ROWS, Settings, SettingsError
from rawserve.serving.admission import Admission
from rawserve.serving.batcher import BatchPolicy
from rawserve.serving.keys import ApiKeys
from rawserve.serving.log_files import prepare_folder
from rawserve.serving.prediction_log import LogPolicy, PredictionLog
from rawserve.serving.registry import Registry, ServingPolicy
from rawserve.signature.cutting import BatchLimits
from rawserve.signature.limits import Limits


def serving_policy(settings: Settings) -> ServingPolicy:
    return ServingPolicy(
        limits=settings.group(Limits),
        batching={provider: _batch_policy(settings, provider) for provider in (CPU, CUDA)},
        ignore_unknown_features=settings.ignore_unknown_features,
        default_model=settings.default_model,
        stuck_s=settings.stuck_s,
        require_all_models=settings.require_all_models,
        check_rows=settings.check_rows,
        map_data=settings.map_data,
    )


def _batch_policy(settings: Settings, provider: str) -> BatchPolicy:
    joins_fewer = provider == CPU and settings.cores() == 1 and settings.max_batch_rows is None
    return BatchPolicy(
        batch=BatchLimits(
            max_rows=settings.max_batch_rows or BATCH_ROWS[provider],
            max_values=settings.max_batch_values or BATCH_VALUES[provider],
            max_list_values=settings.max_list_values,
        ),
        max_queue_rows=settings.max_queue_rows,
        max_queue_values=settings.max_queue_values,
        max_queue_bytes=settings.max_queue_bytes,
        max_wait_ms=settings.max_wait_ms,
        cores=settings.cores(),
        max_joined_rows=ONE_CORE_JOINED_ROWS if joins_fewer else None,
    )


def make_admission(settings: Settings, registry: Registry, keys: ApiKeys) -> Admission:
    return Admission(
        registry,
        keys,
        max_body_bytes=settings.max_body_bytes,
        max_upload_bytes=settings.max_upload_bytes,
        max_reply_bytes=settings.max_reply_bytes,
        timeout_s=settings.timeout_ms / 1000,
    )


def open_prediction_log(settings: Settings) -> PredictionLog | None:
    if (folder := settings.prediction_log) is None:
        return None
    try:
        prepare_folder(folder)
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise SettingsError(f"cannot write to --prediction-log {folder}: {cause}") from None
    limits = settings.prediction_log_file_bytes, settings.prediction_log_file_s
    return PredictionLog(LogPolicy(folder, settings.prediction_log_share, *limits))
