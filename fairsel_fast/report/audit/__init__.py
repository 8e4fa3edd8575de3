"""An audit's summary, and its findings, terminal tables, page and gate."""

from fairsel_fast.report.audit.audits import Audit, Audits
from fairsel_fast.report.audit.joint import JointSummary
from fairsel_fast.report.audit.summary import AuditSummary, TaskSummary, summarize

__all__ = ["Audit", "AuditSummary", "Audits", "JointSummary", "TaskSummary", "summarize"]
