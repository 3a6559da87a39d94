<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="whyhang" tests="{{ self.total() }}" failures="{{ self.count("failure") }}" errors="{{ self.count("error") }}">
  <testsuite name="whyhang" tests="{{ self.total() }}" failures="{{ self.count("failure") }}" errors="{{ self.count("error") }}" skipped="{{ self.count("skipped") }}" time="0">
{%- if self.has_passed() %}
    <testcase classname="whyhang" name="MPI job" time="0"/>
{%- endif %}
{%- for case in cases %}
    <testcase classname="whyhang.{{ case.rule }}" name="{{ case.name }}" time="0"{% if let Some((path, line)) = case.file %} file="{{ path }}" line="{{ line }}"{% endif %}>
      <{{ case.element }} message="{{ case.summary }}"{% if case.element != "skipped" %} type="{{ case.rule }}"{% endif %}>{{ case.details }}</{{ case.element }}>
    </testcase>
{%- endfor %}
    <system-out>{{ headline }}</system-out>
  </testsuite>
</testsuites>
