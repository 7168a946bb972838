-- The last drain that was cancelled while it worked on the view, until a page gets through.
ALTER TABLE trellis.progress
  ADD interrupted_at timestamptz,
  ADD interruption text,                        -- what happened, for trellis.status
  ADD outlasts boolean NOT NULL DEFAULT false;  -- whether the view needs more time than a whole drain has
