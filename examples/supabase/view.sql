-- The views hold every user's rows, so each needs its own protection.
SET row_security = off;

CREATE VIEW spending AS
SELECT user_id, category, sum(cents) AS cents FROM expenses GROUP BY user_id, category;

ALTER TABLE spending ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_spending ON spending FOR SELECT TO authenticated USING (user_id = (SELECT auth.uid()));
GRANT SELECT ON spending TO authenticated, service_role;

-- A live view can have no policy. Users read this one through my_total.
SET trellis.live = on;

CREATE VIEW totals AS
SELECT user_id, sum(cents) AS cents FROM expenses GROUP BY user_id;

GRANT SELECT ON totals TO service_role;
