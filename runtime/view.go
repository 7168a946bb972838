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
	// refuses a view that was installed with another.
	Fingerprint string
	// InstallSQL is the whole install.sql of the view's package.
	InstallSQL string
}

// String returns the view's name.
func (v View) String() string { return v.Name }

// installed is a view's row in the registry.
type installed struct {
	ID          int32
	Name        string
	Fingerprint string
}

// findSQL follows the session's search path, so it qualifies every name of its own.
const findSQL = `
SELECT id, name, fingerprint FROM trellis.view
WHERE name OPERATOR(pg_catalog.=) $1 OR target OPERATOR(pg_catalog.=) pg_catalog.to_regclass($2)
ORDER BY name OPERATOR(pg_catalog.<>) $1 LIMIT 1`

// findArgs are the arguments of findSQL.
func (v View) findArgs() []any {
	if v.Fingerprint != "" {
		return []any{v.Name, nil}
	}
	return []any{v.Name, v.Name}
}

// match checks the result of findSQL.
func (v View) match(found []installed) (installed, error) {
	switch {
	case len(found) == 0:
		return installed{}, ErrNotInstalled
	case v.Fingerprint != "" && v.Fingerprint != found[0].Fingerprint:
		return installed{}, fmt.Errorf("%w: the database has %s, this program %s", ErrMismatch, found[0].Fingerprint, v.Fingerprint)
	}
	return found[0], nil
}

func (r *Runtime) find(ctx context.Context, view View) (installed, error) {
	found, err := query(ctx, r.pool, lookUp, pgx.RowToStructByPos[installed], findSQL, view.findArgs()...)
	if err != nil {
		return installed{}, about(view.Name, err)
	}
	v, err := view.match(found)
	return v, about(view.Name, err)
}

// findOrAdopt also finds a view that a schema-only restore has left out of the registry.
func (r *Runtime) findOrAdopt(ctx context.Context, view View) (installed, error) {
	v, err := r.find(ctx, view)
	if !errors.Is(err, ErrNotInstalled) {
		return v, err
	}
	if err := execute(ctx, r.pool, write, "SELECT trellis.adopt()"); err != nil {
		return v, about(view.Name, err)
	}
	return r.find(ctx, view)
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
