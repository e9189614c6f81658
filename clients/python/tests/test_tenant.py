import os

import pytest

import sandq


def test_usage_counts_the_tenants_jobs(client):
    before = client.usage(days=2)
    client.run("sum(range(10 ** 6))")
    after = client.usage(days=2)
    assert after.tenant == "wide" and after.jobs > before.jobs
    assert after.cpu_seconds > before.cpu_seconds
    assert sum(day.jobs for day in after.days) == after.jobs


def test_a_quota_is_raised_at_once_and_is_no_verdict(connect):
    client = connect(token=os.environ["SANDQ_TEST_NARROW_TOKEN"])
    assert client.usage().limits == {"max_in_flight": 1, "max_sessions": 1}
    with client.create_session():
        with pytest.raises(sandq.QuotaError) as refusal:
            client.create_session()
        assert refusal.value.field == "max_sessions"
        identity = {"agent": "a", "user": "u", "session": "second"}
        [result] = client.map([{"code": "pass", "scope": "session", "identity": identity}])
        assert result.status == "rejected" and "max_sessions" in result.error
