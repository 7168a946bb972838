package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	pageFile  = "performance.md"
	chartFile = "performance.svg"
	endMarker = "<!-- end -->"
)

// writePage regenerates the chart, and whatever stands between the page's markers, from the saved results.
func writePage(docs string) error {
	results, err := loadResults(docs)
	if err != nil {
		return err
	}
	path := filepath.Join(docs, pageFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	page := string(text)
	for name, part := range generatedParts(results) {
		marker := "<!-- generated: " + name + " -->"
		before, rest, _ := strings.Cut(page, marker)
		old, after, found := strings.Cut(rest, endMarker)
		if !found || strings.Contains(old, "<!--") {
			return fmt.Errorf("%s lacks %s, or the %s after it", path, marker, endMarker)
		}
		page = before + marker + "\n\n" + part + "\n" + endMarker + after
	}
	if err := os.WriteFile(path, []byte(page), 0o644); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(docs, chartFile), []byte(chart(results)), 0o644)
}

func generatedParts(results map[string]result) map[string]string {
	parts := map[string]string{
		"machines":         machines(results),
		everydayTable:      provenance(everydayTable, results) + markdown(everydayRows(results)),
		"everyday summary": provenance(everydayTable, results) + markdown(everydaySummary(results)),
	}
	for _, m := range measures {
		if parts[m.table] == "" {
			parts[m.table] = provenance(m.table, results) + markdown(tableRows(m.table, results))
		}
	}
	return parts
}

func tableRows(table string, results map[string]result) [][]string {
	rows := [][]string{{"Measure", "What", "Figure", "Medians"}}
	for _, m := range measures {
		if m.table != table {
			continue
		}
		title := "`" + m.name + "`"
		for _, f := range m.figures {
			text := f.row(results[m.name])
			rows = append(rows, []string{title, f.label, text.value, text.medians})
			title = ""
		}
	}
	return rows
}

// markdown takes the first row for the heading.
func markdown(rows [][]string) string {
	var text strings.Builder
	for _, cells := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		text.WriteString("| " + strings.Join(cells, " | ") + " |\n")
	}
	return text.String()
}

// provenance names the figures of a table that were taken on an earlier release.
func provenance(table string, results map[string]result) string {
	earlier, taken := map[int][]string{}, 0
	for _, m := range measures {
		if r, ok := results[m.name]; ok && m.table == table {
			taken++
			if r.isEarlier() {
				earlier[r.Release] = append(earlier[r.Release], "`"+m.name+"`")
			}
		}
	}
	var text strings.Builder
	for _, number := range slices.Sorted(maps.Keys(earlier)) {
		which := "of " + strings.Join(earlier[number], ", ")
		if len(earlier[number]) == taken {
			which = "in this table"
		}
		fmt.Fprintf(&text, "**The figures %s were measured on release %d, and not on the present code.**\n\n", which, number)
	}
	return text.String()
}

// machines says how each result was taken, as partial runs may differ.
func machines(results map[string]result) string {
	taken := map[string][]string{}
	for _, m := range measures {
		if r, ok := results[m.name]; ok {
			how := fmt.Sprintf("Release %d; %s; `-rounds %d`", r.Release, r.Machine, r.Rounds)
			if r.Duration != "" {
				how = fmt.Sprintf("Release %d; %s; `-duration %s`", r.Release, r.Machine, r.Duration)
			}
			taken[how] = append(taken[how], "`"+m.name+"`")
		}
	}
	if len(taken) == 0 {
		return "Nothing is measured yet.\n"
	}
	var text strings.Builder
	for _, how := range slices.Sorted(maps.Keys(taken)) {
		fmt.Fprintf(&text, "- %s: %s.\n", how, strings.Join(taken[how], ", "))
	}
	return text.String()
}
