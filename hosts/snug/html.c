#include "html.h"

#include <math.h>
#include <string.h>

static const char style[] =
    ":root{color-scheme:light dark;--ink:#1c2127;--soft:#5b6570;--line:#dde1e6;--paper:#fff}"
    "@media(prefers-color-scheme:dark){:root{--ink:#e6e9ec;--soft:#9aa4ae;--line:#343b43;--paper:#15181c}}"
    "body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--paper);max-width:960px;"
    "margin:32px auto;padding:0 16px}"
    "h1{font-size:24px;margin:0;overflow-wrap:anywhere}h2{font-size:18px;margin:36px 0 8px}"
    "p,dt,th,summary{color:var(--soft)}p{margin:4px 0 12px}summary{cursor:pointer;margin:10px 0}"
    "dl{display:flex;flex-wrap:wrap;gap:12px 44px;margin:20px 0}dd{margin:0;font-size:22px;font-weight:600}"
    "table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}"
    "th,td{text-align:left;padding:4px 12px 4px 0;border-bottom:1px solid var(--line)}th{font-weight:500}"
    ".n{text-align:right;white-space:nowrap}code{font:13px ui-monospace,monospace;overflow-wrap:anywhere}"
    "i{display:inline-block;width:11px;height:11px;border-radius:2px;margin-right:8px;background:var(--c)}"
    "svg{width:100%;display:block}text{font-size:12px;fill:var(--soft)}path{fill:var(--c)}"
    ".grid{stroke:var(--line)}.rule{stroke:var(--soft);stroke-dasharray:2 3}"
    ".limit{stroke:var(--ink);stroke-dasharray:6 4}.curve{fill:none;stroke:#3b7dd8;stroke-width:2}"
    ".point{fill:#3b7dd8}.here{fill:#ee8a2b;stroke:var(--paper);stroke-width:2}"
    ".pair{display:grid;grid-template-columns:repeat(auto-fit,minmax(300px,1fr));gap:16px 28px}"
    ".wide{overflow-x:auto}td{overflow-wrap:anywhere}.wide td{overflow-wrap:normal}"
    ".matrix{width:auto}.matrix td,.matrix th{padding:4px 10px}"
    ".matrix th.n{writing-mode:vertical-rl;rotate:180deg;text-align:left;vertical-align:middle}"
    ".c0{--c:#6b7684}.c1{--c:#9a7fd1}.c2{--c:#b9c0c9}.c3{--c:#2f9e77}"
    ".c4{--c:#3b7dd8}.c5{--c:#ee8a2b}.c6{--c:#8fd3b6}.c7{--c:#d9566b}";

void html_text(FILE *out, const char *text)
{
    for (; *text; text++)
        if (strchr("&<>\"'", *text) || (unsigned char)*text < ' ')
            fprintf(out, "&#%d;", *text);
        else
            fputc(*text, out);
}

void html_open(FILE *out, const char *kind, const char *title)
{
    fprintf(out,
            "<!DOCTYPE html>\n<html lang=en><meta charset=utf-8>\n"
            "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
            "<meta name=viewport content='width=device-width,initial-scale=1'>\n<title>%s: ",
            kind);
    html_text(out, title);
    fprintf(out, "</title>\n<style>%s</style>\n<h1>%s: ", style, kind);
    html_text(out, title);
    fputs("</h1>\n", out);
}

double html_tick_spacing(double least)
{
    const double power = pow(10, floor(log10(least)));
    return power * (least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}
