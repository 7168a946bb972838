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
	parts := map[string]string{"machines": machines(results)}
	for _, m := range measures {
		if parts[m.table] == "" {
			parts[m.table] = table(m.table, results)
		}
	}
	return parts
}

// table leaves out the columns of bars and goals if it has none.
func table(name string, results map[string]result) string {
	rows := [][]string{{"Measure", "What", "Figure", "Medians", "Bar", "Goal"}, slices.Repeat([]string{"---"}, 6)}
	columns := 4
	for _, m := range measures {
		if m.table != name {
			continue
		}
		title := "`" + m.name + "`"
		for _, f := range m.figures {
			text := f.row(results[m.name])
			rows = append(rows, []string{title, f.label, text.value, text.medians, text.bar, text.goal})
			title = ""
			if f.bar != 0 {
				columns = 6
			}
		}
	}
	var text strings.Builder
	for _, cells := range rows {
		text.WriteString("| " + strings.Join(cells[:columns], " | ") + " |\n")
	}
	return text.String()
}

// machines says how each result was taken, as partial runs may differ.
func machines(results map[string]result) string {
	taken := map[string][]string{}
	for _, m := range measures {
		if r, ok := results[m.name]; ok {
			how := fmt.Sprintf("%s; `-rounds %d`", r.Machine, r.Rounds)
			if r.Duration != "" {
				how = fmt.Sprintf("%s; `-duration %s`", r.Machine, r.Duration)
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
