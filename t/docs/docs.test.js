// docs/directives.md against the source.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import { test } from 'node:test';
import { repoPath } from '../lib/util.js';

const read = (file) => fs.readFileSync(repoPath(file), 'utf8');
const matches = (text, pattern) => [...text.matchAll(pattern)].map((match) => match.slice(1));
const sorted = (names) => [...new Set(names)].sort();

const manual = read('docs/directives.md');
const section = (title) => manual.split(/^## /m).find((part) => part.startsWith(`${title}\n`));

const entries = matches(
  manual,
  /^### (\w+)\n\n```\nSyntax: {2}(.*);\nDefault: (.*)\nContext: (.*)\n```/gm,
).map(([name, syntax, fallback, context]) => ({ name, syntax, fallback, context }));

const CONTEXTS = {
  NGX_HTTP_MAIN_CONF: 'http',
  NGX_HTTP_UPS_CONF: 'upstream',
  NGX_HTTP_LOC_CONF: 'location',
  NGX_MCP_HTTP_OR_UPS: 'http, upstream',
  NGX_MCP_ANY_LEVEL: 'http, server, location',
};

const tables = read('src/conf/commands.c') + read('src/auth/ngx_http_mcp_auth_module.c');

const commands = matches(tables, /\{ ngx_string\("(mcp\w*)"\),\s+(\w+)\|(.*),/g).map(
  ([name, context, args]) => ({ name, context: CONTEXTS[context], args }),
);

const syntaxOf = (name) => entries.find((entry) => entry.name === name).syntax;

test('every directive is described once, with its contexts', () => {
  const describe = (list) => list.map(({ name, context }) => `${name}: ${context}`).sort();
  assert.equal(commands.length, tables.split('ngx_string("mcp').length - 1);
  assert.deepEqual(describe(entries), describe(commands));
});

test('a syntax line begins with its directive, and says which are flags', () => {
  for (const { name, args } of commands) {
    assert.equal(syntaxOf(name).split(' ')[0], name);
    assert.equal(syntaxOf(name) === `${name} on | off`, args === 'NGX_CONF_FLAG', name);
    assert.equal(syntaxOf(name) === name, args === 'NGX_CONF_NOARGS', name);
  }
});

test('a syntax line has exactly the parameters that the directive reads', () => {
  const source = ['affinity', 'srv_conf', 'loc_conf', 'health', 'redis']
    .map((part) => read(`src/conf/${part}.c`))
    .join('');
  const rows = matches(source, /\{"(mcp\w*)",\s+"(\w+=?)",/g);
  let compared = 0;

  for (const { name } of commands) {
    const parameters = rows.filter(([directive]) => directive === name).map(([, one]) => one);
    if (!parameters.length) continue;

    const optional = matches(syntaxOf(name), /\[(.*?)\]/g).flat();
    const described = optional.flatMap((text) => /^\w+=/.exec(text) ?? text.split(' | '));
    assert.deepEqual(sorted(described), sorted(parameters.filter((one) => one !== 'off')), name);
    compared += parameters.length;
  }

  assert.ok(compared > 0);
  assert.equal(compared, rows.length);
});

test('default times are those of the source', () => {
  const source = read('src/conf/srv_conf.c') + read('src/conf/loc_conf.c');
  for (const name of ['idle_timeout', 'heartbeat']) {
    const macro = new RegExp(`NGX_MCP_DEFAULT_${name.toUpperCase()} \\((\\d+) \\* NGX_MCP_SECOND`);
    const { fallback } = entries.find((entry) => entry.name === `mcp_${name}`);
    const [, count, unit] = / (\d+)([sm]);/.exec(fallback);
    assert.equal(count * { s: 1, m: 60 }[unit], Number(macro.exec(source)[1]), name);
  }
});

test('every variable is described', () => {
  const defined = matches(read('src/conf/variables.c'), /"(mcp_\w+)"/g).flat();
  const described = matches(section('Variables'), /^\| `\$(\w+)`/gm).flat();
  assert.ok(defined.includes('mcp_outcome'));
  assert.deepEqual(described.sort(), sorted(defined));
});

test('every variable and refusal of mcp_auth is described', () => {
  const page = read('docs/auth.md');
  const variables = matches(read('src/auth/variables.c'), /"(mcp_\w+)"/g).flat();
  assert.deepEqual(sorted(matches(page, /^\| `\$([a-z_]+)/gm).flat()), sorted(variables));

  const causes = matches(read('src/auth/token.h'), /X\(\w+, "(\w+)", (\d+)/g);
  const described = matches(page, /^\| (`.*`) \| (\d+) \|/gm).flatMap(([names, status]) =>
    matches(names, /`(\w+)`/g).map(([name]) => [name, status]),
  );
  assert.ok(causes.length > 0);
  assert.deepEqual(described, causes);
});

test('every outcome is described, with its status', () => {
  const rows = matches(
    read('src/core/outcome.h').replaceAll('\\\n', ''),
    /(\w+)\((?:X,\s+)?[A-Z_0-9]+,\s+"(\w+)"(?:,\s+(NGX_MCP_IN_BAND \+ )?(\d+))?/g,
  );
  const defined = rows.map(([macro, name, inBand, status]) => {
    if (macro === 'NGX_MCP_NOT_FOUND') return `${name}: 404`;
    if (macro === 'NGX_MCP_FAILURE' || inBand) return `${name}: 200 or ${status}`;
    return `${name}: ${status === '0' ? '—' : status}`;
  });
  const described = matches(section('Outcomes'), /^\| `(\w+)` \| (.*?) \|/gm);

  assert.ok(defined.includes('session_unknown: 404'));
  assert.deepEqual(described.map((row) => row.join(': ')).sort(), defined.sort());
});
