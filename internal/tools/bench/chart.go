package main

import (
	"fmt"
	"html"
	"strings"
)

// panel is one part of the chart: a bar for each contestant, on a linear scale of its own.
type panel struct {
	title, note string
	measure     string
	what        quantity
}

var panels = []panel{
	{"Single-row INSERT", "writer's time; shorter is better", insertOne.name, writeTime},
	{"One order, until current", "write and catch-up; shorter is better", oneChange.name, totalTime},
	{"1,000-row INSERT", "writer's time; shorter is better", insertMany.name, writeTime},
	{"1,000 customers move, until current", "write and catch-up; shorter is better", moveCustomers.name, totalTime},
	{"8 writers and a current view", "writes a second; longer is better", eightWriters.name, throughput},
	{"200k-row UPDATE, until current", "write and catch-up; shorter is better", updateMany.name, totalTime},
}

const (
	chartMargin = 24
	panelWidth  = 420
	panelHeight = 164
	labelWidth  = 78
	longestBar  = 240
	barPitch    = 24
)

func chart(results map[string]result) string {
	var svg strings.Builder
	width, height := 2*panelWidth+chartMargin, len(panels)/2*panelHeight+chartMargin
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" `+
		`font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">`+"\n", width, height)
	svg.WriteString("<title>Medians of trellisc and its peers</title>\n")
	fmt.Fprintf(&svg, `<rect width="%d" height="%d" rx="6" fill="#ffffff"/>`+"\n", width, height)
	for i, p := range panels {
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)">`+"\n", chartMargin+i%2*panelWidth, chartMargin+i/2*panelHeight)
		p.draw(&svg, results[p.measure])
		svg.WriteString("</g>\n")
	}
	return svg.String() + "</svg>\n"
}

func (p panel) draw(svg *strings.Builder, r result) {
	text := func(x, y int, attributes, content string) {
		fmt.Fprintf(svg, `  <text x="%d" y="%d"%s>%s</text>`+"\n", x, y, attributes, html.EscapeString(content))
	}
	text(0, 12, ` font-size="15" font-weight="bold"`, p.title)
	if r.isEarlier() {
		p.note += fmt.Sprintf("; measured on release %d", r.Release)
	} else if r.Medians[series{trellisc.name, gaveWay}.String()] > 0 {
		p.note += "; trellisc rebuilt its view"
	}
	text(0, 30, ` font-size="12" fill="#59636e"`, p.note)

	var names []string
	var medians []float64
	var largest float64
	for _, c := range []contestant{trellisc, trigger, pgIVM, refresh, bare} {
		if median, ok := r.Medians[series{c.name, p.what}.String()]; ok {
			names, medians, largest = append(names, c.name), append(medians, median), max(largest, median)
		}
	}
	if len(names) == 0 {
		text(0, 56, "", "not measured")
	}
	for i, name := range names {
		y, length, colour := 42+i*barPitch, max(1, int(medians[i]/largest*longestBar)), "#b6bec8"
		if name == trellisc.name {
			colour = "#1a7f5a"
		}
		text(0, y+13, "", name)
		fmt.Fprintf(svg, `  <rect x="%d" y="%d" width="%d" height="17" fill="%s"/>`+"\n", labelWidth, y, length, colour)
		text(labelWidth+length+6, y+13, "", p.what.unit.format(medians[i]))
	}
}
