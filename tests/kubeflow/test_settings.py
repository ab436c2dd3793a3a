import pytest

from refit_models.core.errors import InputError
from refit_pipelines.job.file import load_job
from refit_pipelines.job.kubeflow import checked_cron, kubeflow_cron
from refit_pipelines.kubeflow.placement import Placement
from tests.kubeflow.jobs import ON_S3, shop_job

VOLUME = {"/mnt/refit": "claim"}


def place(folder, root=None, **sections):
    return Placement.of(load_job(shop_job(folder, **sections)), str(folder), root)


@pytest.mark.parametrize(
    ("schedule", "sent"),
    [
        ("0  3 * * *", "0 0 3 * * *"),
        ("*/15 08-18 1,15 JAN-jun mon-fri", "0 */15 08-18 1,15 JAN-jun mon-fri"),
        ("0 3 * * 5-7", "0 0 3 * * 0,5,6"),
        ("@daily", "@daily"),
    ],
)
def test_kubeflow_gets_a_field_for_seconds_and_no_weekday_7(schedule, sent):
    assert kubeflow_cron(checked_cron(schedule)) == sent


@pytest.mark.parametrize(
    "schedule", ["nightly", "0 0 3 * * *", "60 3 * * *", "0 3 0 * *", "0 5-3 * * *", "*/0 * * * *", "0 3 L * *"]
)
def test_a_wrong_schedule_is_refused_with_its_line(tmp_path, schedule):
    with pytest.raises(InputError, match=r"line \d+: schedule: "):
        load_job(shop_job(tmp_path, schedule=schedule))


def test_a_step_overrides_the_section_and_merges_its_mappings(tmp_path):
    train = {"memory": "16G", "tpus": 4, "env": {"B": "2"}}
    section = {"cpu": "500m", "memory": "6Gi", "gpus": 1, "env": {"A": "1"}, "steps": {"train": train}}
    config = load_job(shop_job(tmp_path, kubeflow=section)).kubeflow
    assert (config.step("plan").memory, config.step("plan").gpus, config.step("plan").env) == (6 << 30, 1, {"A": "1"})
    step = config.step("train")
    assert (step.cpu, step.memory, step.gpus, step.tpus, step.env) == (0.5, 16e9, 0, 4, {"A": "1", "B": "2"})


def test_cluster_settings_make_no_new_version(tmp_path):
    plain = load_job(shop_job(tmp_path)).resolved()
    assert load_job(shop_job(tmp_path, kubeflow={"cpu": 8}, schedule="@daily")).resolved() == plain


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"memory": 8}, "such as 4Gi"),
        ({"gpus": 1, "tpus": 4}, "not both"),
        ({"steps": {"trainer": {"cpu": 2}}}, "'train'"),
        ({"steps": {"train": {"gpu": 1}}}, "gpus"),
        ({"volumes": {"claim": "claim"}}, "where to mount it"),
    ],
)
def test_wrong_settings_get_their_remedy(tmp_path, section, message):
    with pytest.raises(InputError, match=message):
        place(tmp_path, kubeflow=section)


@pytest.mark.parametrize(
    "sections",
    [
        {"kubeflow": {"env": {"AWS_SECRET_ACCESS_KEY": "hunter2"}}},
        {"kubeflow": {"secrets": {"AWS_SECRET_ACCESS_KEY": "hunter2"}}},
        {"kubeflow": {"root": "sftp://me:hunter2@127.0.0.1/refit"}},
        {"data": {"train": "https://127.0.0.1/day.csv?X-Amz-Signature=hunter2"}},
        {"notify": {"webhook_env": "CHAT"}, "kubeflow": {"steps": {"commit": {"env": {"CHAT": "hunter2"}}}}},
    ],
)
def test_a_secret_in_the_job_is_refused_and_not_repeated(tmp_path, sections):
    with pytest.raises(InputError, match=r"secrets|through the environment") as refusal:
        place(tmp_path, **sections)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("section", "lacking"),
    [
        (ON_S3, []),
        ({"root": "/mnt/refit/models", "data": "/mnt/refit", "volumes": VOLUME}, []),
        ({}, ["root", "data"]),
        (ON_S3 | {"root": "/mnt/refit-2", "volumes": VOLUME}, ["root"]),
        (ON_S3 | {"root": "/mnt/refit/../models", "volumes": VOLUME}, ["root"]),
        (ON_S3 | {"root": "/mnt/refit", "steps": {"commit": {"volumes": VOLUME}}}, ["root"]),
        ({"root": "memory://models", "data": "file:///data"}, ["root", "data"]),
        (ON_S3 | {"root": "minio://models"}, ["root"]),
    ],
)
def test_the_root_and_the_data_must_be_in_reach_of_the_steps_that_use_them(tmp_path, section, lacking):
    problems = place(tmp_path, kubeflow=section).problems()
    assert [problem.partition("Set kubeflow.")[2][:4] for problem in problems] == lacking


def test_a_webhook_needs_its_secret(tmp_path):
    notify = {"webhook_env": "CHAT"}
    (problem,) = place(tmp_path, notify=notify, kubeflow=ON_S3).problems()
    assert "CHAT: SECRET/KEY" in problem
    assert place(tmp_path, notify=notify, kubeflow=ON_S3 | {"secrets": {"CHAT": "chat/url"}}).problems() == []
