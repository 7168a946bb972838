-- Every statement that release 1's runtime, and so its binary, sends to the trellis schema. Each follows its name.

-- name: adopt
SELECT trellis.adopt();

-- name: audit
SELECT trellis.step(id, '1:1:', '-infinity') FROM trellis.view WHERE id = $1 AND built;

-- name: build
SELECT NOT built, coalesce(build_reason, 'installed') FROM trellis.view WHERE name = $1;

-- name: byName
SELECT id, name, fingerprint FROM trellis.view WHERE name OPERATOR(pg_catalog.=) $1;

-- name: byRelation
SELECT id, name, fingerprint FROM trellis.view WHERE target OPERATOR(pg_catalog.=) pg_catalog.to_regclass($1);

-- name: chain
SELECT id, name, fingerprint
FROM unnest(trellis.chain((SELECT target FROM trellis.view WHERE id = $1))) WITH ORDINALITY AS c (id, place)
  JOIN trellis.view USING (id)
WHERE $1 IS NULL OR EXISTS (SELECT FROM trellis.view WHERE id = $1)
ORDER BY place;

-- name: condition
SELECT id, name, fingerprint, detached, paused, coalesce(error, ''), trellis.held_count(id) FROM trellis.view WHERE id = $1;

-- name: detach
SELECT trellis.detach(target) FROM trellis.view WHERE id = $1;

-- name: due
SELECT id, d.name, d.workers, d.due, v.built, coalesce(v.clock_tick < '10 seconds', false)
FROM trellis.due() AS d JOIN trellis.view AS v USING (id);

-- name: held
SELECT v.name, coalesce(h.source::text, ''), coalesce(h.key, '{}')::text, coalesce(h.output::text, ''), coalesce(h.error, ''),
  h.held_at, coalesce(h.attempts, 0), CASE WHEN isfinite(h.retry_at) THEN h.retry_at END
FROM trellis.held AS h JOIN trellis.view AS v ON v.target = h.view
WHERE $1::text[] IS NULL OR v.name = ANY ($1) ORDER BY 1, 2, h.key, 4;

-- name: readers
SELECT name FROM trellis.view WHERE id <> $1 AND $1 = ANY (trellis.chain(target)) ORDER BY name;

-- name: recompute
SELECT trellis.recompute(target, $2, $3, $4) FROM trellis.view WHERE id OPERATOR(pg_catalog.=) $1;

-- name: release
SELECT trellis.try_mending($1, false, NULL, NULL);

-- name: releaseKey
SELECT trellis.try_mending($1, false, $2::oid, $3);

-- name: repair
SELECT trellis.try_mending($1, true, NULL, NULL);

-- name: scope
SELECT DISTINCT v.name
FROM trellis.view AS top, unnest(trellis.chain(top.target)) AS below (id) JOIN trellis.view AS v USING (id)
WHERE top.name = ANY ($1);

-- name: setState
SELECT trellis.set_state($1, $2);

-- name: status
SELECT name, state, coalesce(pending, 0), lag, held, coalesce(log_bytes, 0), workers, coalesce(error, ''), coalesce(build_reason, '')
FROM trellis.status WHERE $1::text[] IS NULL OR name = ANY ($1) ORDER BY name;

-- name: step
SELECT trellis.step($1);

-- name: stepToCut
SELECT trellis.step($1, $2, $3, $4);

-- name: storeWorkers
UPDATE trellis.view SET workers = $1 WHERE workers <> $1 AND name = ANY ($2);

-- name: tidy
SELECT trellis.tidy();

-- name: uninstall
SELECT trellis.uninstall(home) FROM pg_advisory_xact_lock(hashtext('trellis'), 0), trellis.view WHERE id = $1;

-- name: verify
SELECT d.relation, d.key::text, d.expected::text, d.actual::text
FROM trellis.verify((SELECT target FROM trellis.view WHERE id = $1)) AS d ORDER BY d.relation, d.key;
