-- Run this as the role that owns the views: a job runs as the role that scheduled it.

-- The CALL must be the job's only statement, because trellis.drain commits as it goes.
SELECT cron.schedule('trellis-drain', '* * * * *', 'CALL trellis.drain()');

-- pg_cron records every run, and deletes none.
SELECT cron.schedule('trellis-drain-history', '0 3 * * *', $$
  DELETE FROM cron.job_run_details
  WHERE command = 'CALL trellis.drain()' AND end_time < now() - interval '2 days'
$$);
