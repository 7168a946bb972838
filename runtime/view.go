package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// View identifies one compiled view. The generated package declares one for
// each of its views, and lists them in All.
//
// A View with only a Name stands for whatever is installed under that name,
// which is then looked up as psql would.
type View struct {
	// Name is the view's schema-qualified name, as SQL.
	Name string
	// Fingerprint identifies the SQL that maintains the view. The runtime
	// refuses a view that was installed with another, unless [Config.Rolling] is set.
	Fingerprint string
	// InstallSQL is the whole install.sql of the view's package.
	InstallSQL string
	// Columns is a JSON object with the SQL type of each column that the program reads, by name. It may be empty.
	Columns string
}

// String returns the view's name.
func (v View) String() string { return v.Name }

// installed is a view's row in the registry.
type installed struct {
	ID          int32
	Name        string
	Fingerprint string
}

// differsFrom reports whether another compile than this view's is installed.
func (v View) differsFrom(other installed) bool {
	return v.Fingerprint != "" && v.Fingerprint != other.Fingerprint
}

// These run on the session's search path, so they qualify every name of their own.
const (
	// readBySQL is what readers of the view v name: its table, or a live view. Format 1 has no column for the latter.
	readBySQL = "coalesce((pg_catalog.to_jsonb(v) OPERATOR(pg_catalog.->>) 'live_view')::pg_catalog.regclass, v.target)"

	byNameSQL     = "SELECT id, name, fingerprint FROM trellis.view WHERE name OPERATOR(pg_catalog.=) $1"
	byRelationSQL = "SELECT id, name, fingerprint FROM trellis.view AS v " +
		"WHERE pg_catalog.to_regclass($1) OPERATOR(pg_catalog.=) ANY (ARRAY[v.target, " + readBySQL + "])"
)

// resolve finds the view with ask, which runs a statement that takes the view's name.
func (r *Runtime) resolve(v View, ask func(sql string) ([]installed, error)) (installed, error) {
	found, err := ask(byNameSQL)
	if err == nil && len(found) == 0 && v.Fingerprint == "" {
		found, err = ask(byRelationSQL)
	}
	switch {
	case err != nil:
	case len(found) == 0:
		err = ErrNotInstalled
	case v.differsFrom(found[0]) && !r.rolling:
		err = fmt.Errorf("%w: the database has %s, this program %s", ErrMismatch, found[0].Fingerprint, v.Fingerprint)
	default:
		return found[0], nil
	}
	return installed{}, about(v.Name, err)
}

func (r *Runtime) find(ctx context.Context, view View) (installed, error) {
	return r.resolve(view, func(sql string) ([]installed, error) {
		return query(ctx, r.pool, lookUp, pgx.RowToStructByPos[installed], sql, view.Name)
	})
}

// findOrAdopt also finds a view that a schema-only restore has left out of the registry.
func (r *Runtime) findOrAdopt(ctx context.Context, view View) (installed, error) {
	v, err := r.find(ctx, view)
	if !errors.Is(err, ErrNotInstalled) {
		return v, err
	}
	if err := r.adopt(ctx); err != nil {
		return v, about(view.Name, err)
	}
	return r.find(ctx, view)
}

// adopt needs a statement of its own, as the one that calls it cannot see the rows that it adds.
func (r *Runtime) adopt(ctx context.Context) error {
	return execute(ctx, r.pool, write, "SELECT trellis.adopt()")
}

// names returns the names under which views are registered. It is nil without views.
func (r *Runtime) names(ctx context.Context, views []View) ([]string, error) {
	var names []string
	for _, view := range views {
		v, err := r.find(ctx, view)
		if err != nil {
			return nil, err
		}
		names = append(names, v.Name)
	}
	return names, nil
}

const chainSQL = `
SELECT id, name, fingerprint
FROM unnest(trellis.chain((SELECT target FROM trellis.view WHERE id = $1))) WITH ORDINALITY AS c (id, place)
  JOIN trellis.view USING (id)
WHERE $1 IS NULL OR EXISTS (SELECT FROM trellis.view WHERE id = $1)
ORDER BY place`

// chain returns views and the maintained views that they read, or without views
// all that there are. Each comes after those that it reads.
func (r *Runtime) chain(ctx context.Context, views []View) ([]installed, error) {
	if len(views) == 0 {
		if err := r.adopt(ctx); err != nil {
			return nil, err
		}
		return query(ctx, r.pool, write, pgx.RowToStructByPos[installed], chainSQL, nil)
	}
	var chain []installed
	for _, view := range views {
		top, err := r.findOrAdopt(ctx, view)
		if err != nil {
			return nil, err
		}
		under, err := query(ctx, r.pool, write, pgx.RowToStructByPos[installed], chainSQL, top.ID)
		if err == nil && len(under) == 0 {
			err = ErrNotInstalled
		}
		if err != nil {
			return nil, about(top.Name, err)
		}
		for _, v := range under {
			if !slices.Contains(chain, v) {
				chain = append(chain, v)
			}
		}
	}
	return chain, nil
}
