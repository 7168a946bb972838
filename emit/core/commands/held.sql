-- trellis.held.

-- A row per held row, which the view leaves out (or, with a negative n, still counts), and per quarantined value, which is NULL.
CREATE OR REPLACE VIEW trellis.held AS
SELECT v.target AS view, c.relation AS source, h.key, NULL::name AS output, h.error, h.attempts, h.held_at, h.retry_at, h.image, h.n
FROM trellis.view AS v JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem), trellis.list_held(v, s) AS h
UNION ALL
SELECT v.target, NULL, q.key, (SELECT declared FROM trellis.outputs(v) WHERE name = q.output), q.error, NULL, q.held_at, NULL, NULL, q.n::integer
FROM trellis.view AS v JOIN trellis.quarantine AS q ON q.view = v.id;
