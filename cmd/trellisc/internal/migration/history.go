package migration

import (
	"os"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/ir"
)

// history is what the migrations in a folder leave in a database.
type history struct {
	// views lists every view that a migration of any package has named, and records has their steps, oldest first.
	views   []ir.Name
	records map[ir.Name][]record
	// origins has those of all migrations, oldest first.
	origins []origin
}

func readHistory(tool Tool, entries []entry, known []ir.Name) (history, error) {
	h := history{records: map[ir.Name][]record{}}
	for _, e := range entries {
		if e.up == "" {
			continue
		}
		text, err := os.ReadFile(e.up)
		if err != nil {
			return history{}, err
		}
		// Above the header may stand the user's own statements, such as a detach and an ALTER TABLE.
		above, below, ours := strings.Cut(strings.ReplaceAll(string(text), "\r\n", "\n"), headerLine)
		if !ours {
			continue
		}
		below = tool.upPart(below)
		origins, records := parseRelease1(e.up, above, below, known)
		if origins == nil {
			if origins, records, err = parse(e.up, below); err != nil {
				return history{}, err
			}
		}
		h.origins = append(h.origins, origins...)
		for _, r := range records {
			if h.records[r.view()] == nil {
				h.views = append(h.views, r.view())
			}
			h.records[r.view()] = append(h.records[r.view()], r)
		}
	}
	return h, nil
}

// format returns the highest core that a package of this name has installed, or 0.
func (h history) format(goPackage string) (highest int) {
	for _, o := range h.origins {
		if o.Name == goPackage {
			highest = max(highest, o.Format)
		}
	}
	return highest
}

// lineage returns that of a package's latest migration that has one.
func (h history) lineage(of origin) string {
	for _, o := range slices.Backward(h.origins) {
		if o.is(of) && o.Lineage != "" {
			return o.Lineage
		}
	}
	return ""
}

// latest returns the step that a new database takes last. Its action is empty if there is none.
func (h history) latest(view ir.Name) record {
	if records := h.records[view]; len(records) > 0 {
		return records[len(records)-1]
	}
	return record{}
}

// installedBy reports whether the package's own last word on a view was to install it.
func (h history) installedBy(by origin, view ir.Name) bool {
	for _, r := range slices.Backward(h.records[view]) {
		if !r.listed || r.origin.is(by) {
			return r.Action == installs && r.listed
		}
	}
	return false
}

// heads returns the steps of a view that no other comes after. There are several once two branches have changed it.
func (h history) heads(view ir.Name) []record {
	records := h.records[view]
	var heads []record
	for _, r := range records {
		if !r.listed {
			heads = nil
		} else if !slices.ContainsFunc(heads, func(head record) bool { return head.ID == r.ID }) &&
			!slices.ContainsFunc(records, func(other record) bool { return slices.Contains(other.After, r.ID) }) {
			heads = append(heads, r)
		}
	}
	return heads
}

// rivals returns two steps that leave a view different, of which databases may have taken either last.
func (h history) rivals(view ir.Name) (a, b record, found bool) {
	heads := h.heads(view)
	for _, other := range heads {
		if other.Action != heads[0].Action || !sameSQL(other.sql, heads[0].sql) {
			return heads[0], other, true
		}
	}
	return record{}, record{}, false
}
