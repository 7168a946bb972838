-- The states of a view, worst first. trellis.status shows them as text, which is what format 1's programs read.
CREATE TYPE trellis.view_state AS ENUM ('detached', 'stopped', 'paused', 'building', 'degraded', 'behind', 'current');

-- How a step went. trellis.step explains each.
CREATE TYPE trellis.outcome AS ENUM (
  'idle', 'applied', 'advanced', 'built', 'audited', 'busy', 'paused', 'stopped', 'detached', 'gone');

-- The values of trellis.batch.kind. That attribute stays text, as installed views have plans that depend on its type.
CREATE TYPE trellis.batch_kind AS ENUM ('changes', 'clear', 'staged', 'probe', 'recompute');

ALTER TABLE trellis.view
  ADD builds_for_cost bigint NOT NULL DEFAULT 0,  -- how many pages gave way to a build, which cost less
  ADD cost_reason text;                           -- why the last of them did
