package runtime

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// keepNewer has an install leave alone each view whose installed version has replaced the script's.
const keepNewer = "SET LOCAL trellis.keep_newer = on"

const missingColumnsSQL = `
SELECT format('%I %s', c.key, c.value)
FROM trellis.view AS v, json_each_text($2) AS c
WHERE v.id = $1 AND NOT EXISTS (
  SELECT FROM pg_attribute WHERE attrelid = ` + readBySQL + ` AND attname = c.key AND atttypid = to_regtype(c.value))
ORDER BY c.key`

// checkColumns returns [ErrMismatch] unless the installed version of a view has the columns that the program reads.
func (r *Runtime) checkColumns(ctx context.Context, view View, v installed) error {
	if view.Columns == "" || !view.differsFrom(v) {
		return nil
	}
	missing, err := query(ctx, r.pool, read, pgx.RowTo[string], missingColumnsSQL, v.ID, view.Columns)
	if err != nil || len(missing) == 0 {
		return err
	}
	return fmt.Errorf("%w, which lacks what this program reads: %s", ErrMismatch, strings.Join(missing, ", "))
}
