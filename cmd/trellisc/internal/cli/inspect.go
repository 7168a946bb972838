package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/trellisc/trellisc/runtime"
)

type statusRow struct {
	View        string        `json:"view"`
	State       runtime.State `json:"state"`
	Pending     int64         `json:"pending"`
	LagSeconds  float64       `json:"lag_seconds"`
	Held        int64         `json:"held"`
	LogBytes    int64         `json:"log_bytes"`
	Workers     int           `json:"workers"`
	Error       string        `json:"error,omitempty"`
	BuildReason string        `json:"build_reason,omitempty"`

	StateBytes    int64    `json:"state_bytes"`
	BuildsForCost int64    `json:"builds_for_cost"`
	CostReason    string   `json:"cost_reason,omitempty"`
	Notes         []string `json:"notes,omitempty"`
	Live          bool     `json:"live"`
	QueryReason   string   `json:"query_reason,omitempty"`
}

func (a *app) statusCommand() *cobra.Command {
	return a.connected(&cobra.Command{
		Use:   "status [VIEW]",
		Short: "Show each view's state, backlog and errors",
		Example: `  trellisc status
  trellisc status revenue_by_region --json`,
	}, a.status)
}

func (a *app) status(ctx context.Context, rt *runtime.Runtime, views []runtime.View) error {
	all, err := rt.Status(ctx, views...)
	if err != nil {
		return err
	}
	return a.printStatus(all)
}

func (a *app) printStatus(all []runtime.Status) error {
	if a.json {
		rows := []statusRow{}
		for _, s := range all {
			rows = append(rows, statusRow{
				s.View, s.State, s.Pending, s.Lag.Seconds(), s.Held, s.LogBytes, s.Workers, s.Error, s.BuildReason,
				s.StateBytes, s.BuildsForCost, s.CostReason, notes(s), s.Live, s.QueryReason,
			})
		}
		return a.printJSON(rows)
	}
	table := [][]string{{"VIEW", "STATE", "PENDING", "LAG", "HELD", "LOG", "KEEPS"}}
	for _, s := range all {
		table = append(table, []string{
			s.View, string(s.State), strconv.FormatInt(s.Pending, 10), brief(s.Lag), strconv.FormatInt(s.Held, 10), size(s.LogBytes), size(s.StateBytes),
		})
	}
	a.table(table)
	for _, s := range all {
		if s.Error != "" {
			a.line("%s is stopped: %s", s.View, s.Error)
		} else if s.BuildReason != "" {
			a.line("%s needs a build: %s", s.View, s.BuildReason)
		}
		if s.BuildsForCost > 0 {
			a.line("%s was built in place of %s, which would have cost more; the last time: %s", s.View, count(int(s.BuildsForCost), "page"), s.CostReason)
		}
		if s.QueryReason != "" {
			a.line("%s is live, but a read would run its query: %s", s.View, s.QueryReason)
		}
		for _, note := range notes(s) {
			a.line("%s: %s", s.View, note)
		}
	}
	return nil
}

func notes(s runtime.Status) []string {
	return strings.FieldsFunc(s.Notes, func(r rune) bool { return r == '\n' })
}

func brief(d time.Duration) string {
	if d >= 10*time.Second {
		return d.Round(time.Second).String()
	}
	return d.Round(time.Millisecond).String()
}

// size is in the units of pg_size_pretty.
func size(bytes int64) string {
	units := []string{"B", "kB", "MB", "GB", "TB"}
	for bytes >= 10*1024 && len(units) > 1 {
		bytes, units = (bytes+512)/1024, units[1:]
	}
	return fmt.Sprintf("%d %s", bytes, units[0])
}

type heldRow struct {
	View     string          `json:"view"`
	Source   string          `json:"source,omitempty"`
	Key      json.RawMessage `json:"key"`
	Column   string          `json:"column,omitempty"`
	Error    string          `json:"error"`
	Since    time.Time       `json:"since"`
	Attempts int             `json:"attempts,omitempty"`
	RetryAt  time.Time       `json:"retry_at,omitzero"`
}

func (a *app) heldCommand() *cobra.Command {
	return a.connected(&cobra.Command{
		Use:     "held [VIEW]",
		Short:   "List the rows and values that a view cannot evaluate",
		Example: "  trellisc held revenue_by_region",
	}, a.held)
}

func (a *app) held(ctx context.Context, rt *runtime.Runtime, views []runtime.View) error {
	all, err := rt.Held(ctx, views...)
	if err != nil {
		return err
	}
	if a.json {
		rows := []heldRow{}
		for _, h := range all {
			rows = append(rows, heldRow(h))
		}
		return a.printJSON(rows)
	}
	if len(all) == 0 {
		a.line("Nothing is held.")
		return nil
	}
	table := [][]string{{"VIEW", "WHERE", "KEY", "SINCE", "ERROR"}}
	for _, h := range all {
		where := h.Source
		if where == "" {
			where = "column " + h.Column
		}
		table = append(table, []string{h.View, where, string(h.Key), h.Since.Format(time.DateTime), h.Error})
	}
	a.table(table)
	return nil
}
