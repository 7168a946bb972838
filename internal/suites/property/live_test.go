package property_test

import (
	"context"
	"regexp"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/script"
)

var endsTransaction = regexp.MustCompile(`(?i)^\s*(COMMIT|ROLLBACK)\b`)

// live is maintained for live views, which must also be right before each drain and inside the writer's transactions.
func live(ctx context.Context, r *trial) *failure {
	r.live = true
	return maintained(ctx, r)
}

func sqlIf(condition bool, sql string) string {
	if condition {
		return sql
	}
	return ""
}

// write runs a step. Live views are compared after its last statement, and before each COMMIT or ROLLBACK.
func (r *trial) write(ctx context.Context, step string) *failure {
	if !r.live {
		return r.fail("write", script.Run(ctx, r.writer.PgConn(), step))
	}
	for _, statement := range script.Split(step) {
		if r.writer.PgConn().TxStatus() == 'T' && endsTransaction.MatchString(statement.SQL) {
			if f := r.readLive(ctx, "SAVEPOINT look", "ROLLBACK TO look; RELEASE look"); f != nil {
				return f
			}
		}
		if err := script.Run(ctx, r.writer.PgConn(), statement.SQL); err != nil {
			return r.fail("write", err)
		}
	}
	return r.readLive(ctx, "BEGIN", "ROLLBACK")
}

func (r *trial) readLive(ctx context.Context, begin, end string) *failure {
	if _, err := r.writer.Exec(ctx, begin); err != nil {
		return r.fail("read live", err)
	}
	for _, view := range r.views {
		if err := oracle.CheckIn(ctx, r.writer, view, r.Options()); err != nil {
			return r.fail("compare", err)
		}
	}
	err := oracle.ReadsLive(ctx, r.writer)
	if err == nil {
		_, err = r.writer.Exec(ctx, end)
	}
	return r.fail("read live", err)
}
