// The example dashboard, the example alerts and docs/metrics.md, against a real scrape.
import fs from 'node:fs';
import { adminEdges } from '../lib/admin.js';
import { AUTH, Key, jwks, keyRequest } from '../lib/auth.js';
import {
  assert,
  eventually,
  initialize,
  repoPath,
  request,
  rpc,
  shared,
  test,
  waitFor,
} from '../lib/harness.js';
import { METRICS, Prometheus, promtool, scrape } from '../lib/prometheus.js';

const read = (file) => fs.readFileSync(repoPath(file), 'utf8');
const matches = (text, pattern) => [...text.matchAll(pattern)].map((match) => match.slice(1));

const ALERTS = 'examples/alerts.yml';

const dashboard = JSON.parse(read('examples/grafana-dashboard.json'));
const queries = dashboard.panels.flatMap(({ targets }) => targets.map(({ expr }) => expr));

/** An edge, and a function that gives it calls with each result. */
const site = shared(async (lab) => {
  const upstream =
    'mcp_max_sessions per_server=10; mcp_max_streams per_server=2; mcp_call_metrics on;';
  const tools = {
    good: (x) => x.normal(),
    bad: (x) => x.result({ isError: true }),
    broken: (x) => x.reply(200, { jsonrpc: '2.0', id: x.message.id, error: { code: -32603 } }),
    mute: (x) => x.reply(500),
  };
  const server = await lab.scripted((x) => (tools[x.message?.params?.name] ?? tools.good)(x));
  const issuer = await lab.scripted((x) => x.reply(200, jwks(new Key('ec'))));
  const [edge] = await adminEdges(lab, 1, {
    auth: true,
    server: `${keyRequest(issuer)} location /guarded { ${AUTH}; }`,
    servers: [server],
    redis: (await lab.redis()).patient,
    upstream,
  });
  await edge.waitForLog('has 1 usable keys');
  const load = async () => {
    const session = await initialize(edge);
    for (const name of Object.keys(tools)) await session.call(name);
    await session.delete();
  };
  await load();
  return { edge, load };
});

const scraped = shared(async () => scrape((await site()).edge));

/** The metric names and label values in a text that no sample has. */
function unknownIn(text, samples) {
  return matches(text, /(nginx_mcp_\w+)(\{.*?\})?/g).flatMap(([name, selector = '']) => {
    const series = samples.filter((sample) => sample.name === name);
    const wanted = matches(selector.replace('$upstream', 'workers'), /(\w+)=~?"(.*?)"/g);
    const missing = wanted.flatMap(([label, values]) =>
      values.split('|').filter((value) => !series.some(({ labels }) => labels[label] === value)),
    );
    return series.length ? missing : [name];
  });
}

function assertAccepted(...args) {
  const { ok, output } = promtool(args);
  assert.ok(ok, output);
}

test('the examples use only names and label values that exist', async () => {
  const { samples } = await scraped();
  const variables = dashboard.templating.list.map(({ query }) => query);

  assert.deepEqual(unknownIn([read(ALERTS), ...queries, ...variables].join('\n'), samples), []);
  assert.deepEqual(unknownIn('nginx_mcp_nil + nginx_mcp_reaps_total{result=~"ok|no"}', samples), [
    'nginx_mcp_nil',
    'no',
  ]);
});

test("promtool accepts the alerts and the dashboard's queries", async (lab) => {
  const rules = queries.map((query, i) => ({
    record: `panel:query${i}`,
    expr: query.replaceAll('$__rate_interval', '5m'),
  }));
  const file = lab.file('queries.json', JSON.stringify({ groups: [{ name: 'dashboard', rules }] }));

  assert.ok(rules.length > 10);
  assertAccepted('check', 'rules', repoPath(ALERTS), file);
});

test('in a real Prometheus, a loaded edge gives every panel its data', async (lab) => {
  const { edge, load } = await site();
  const prometheus = await lab.start(Prometheus, 'prometheus', { edges: [edge] });
  const hasData = async (query) => {
    const series = await prometheus.query(
      query.replaceAll('$upstream', 'workers').replaceAll('$__rate_interval', '1m'),
    );
    return series.some(({ value }) => Number.isFinite(Number(value[1])));
  };

  for (const query of queries)
    await waitFor(() => load().then(() => hasData(query)), query, 60_000);
  await eventually(
    async () => (await load(), [...new Set(await prometheus.firing())]),
    ['McpToolFailing'],
  );
});

test('in a real Prometheus, an outage of authentication and of scrapes raises alerts', async (lab) => {
  const server = `${METRICS} location = /auth { return 502; }`;
  const edge = await lab.edge({
    servers: ['127.0.0.1:1'],
    server,
    location: 'auth_request /auth;',
  });
  const prometheus = await lab.start(Prometheus, 'prometheus', { edges: [edge] });
  const fires = async (alert) => (await prometheus.firing()).includes(alert);

  await waitFor(
    () => request(edge, { body: rpc('ping') }).then(() => fires('McpCallsFailing')),
    'failing calls',
    60_000,
  );
  assert.equal(await fires('McpScrapesFailing'), false);
  await edge.reload({ server: 'location = /metrics { return 404; }' });
  await waitFor(() => fires('McpScrapesFailing'), 'failing scrapes', 60_000);
});

test('a healthy edge raises no alert, and each fault raises its own', async (lab) => {
  const target = { job: 'edges', instance: 'edge' };
  const samples = [...(await scraped()).samples, { name: 'up', labels: {}, value: 1 }];
  const rising = '0+60x40';
  const faults = {
    none: { '"nginx_refused"': rising },
    McpScrapesFailing: { 'up{job': '1x5 0x34', zone_capacity_bytes: '999999999x5 stale' },
    McpStoreDown: { 'store_up{': '0x40' },
    McpStoreSlow: {
      'store_latency_seconds_bucket{upstream="workers",le="+Inf"': '1000000+1000000x40',
    },
    McpZoneNearlyFull: { zone_used_bytes: '999999999x40', store_latency_seconds: '_' },
    McpNoServerAvailable: { server_drain: '1x40' },
    McpServerNearSessionLimit: { 'mcp_sessions{': '10x40' },
    McpCallsFailing: { '"server_timeout"': rising },
    McpSessionsRefused: { '"servers_full"': rising },
    McpRecoveriesFailing: { 'recoveries_total{upstream="workers",result="failed"': rising },
    McpReapsFailing: { 'reaps_total{upstream="workers",result="failed"': rising },
    McpAuthKeysMissing: { 'auth_keys{': '0x40' },
    McpToolFailing: { 'count{upstream="workers",method="tools/call",name="bad"': rising },
    McpToolSlow: { 'name="good",result="ok",le="+Inf"': rising },
  };

  const tests = Object.entries(faults).map(([alert, changes]) => ({
    interval: '1m',
    input_series: samples.map(({ name, labels, value }) => {
      const pairs = Object.entries({ ...labels, ...target }).map(
        ([label, text]) => `${label}="${text}"`,
      );
      const series = `${name}{${pairs}}`;
      const change = Object.keys(changes).find((part) => series.includes(part));
      return { series, values: changes[change] ?? `${value}+0x40` };
    }),
    promql_expr_test: [
      {
        expr: 'group by (alertname) (ALERTS{alertstate="firing"})',
        eval_time: '40m',
        exp_samples: alert === 'none' ? [] : [{ labels: `{alertname="${alert}"}`, value: 1 }],
      },
    ],
  }));

  assert.deepEqual(matches(read(ALERTS), /alert: (\w+)/g).flat(), Object.keys(faults).slice(1));
  const suite = JSON.stringify({ rule_files: [repoPath(ALERTS)], tests });
  assertAccepted('test', 'rules', lab.file('suite.json', suite));
});

test('the manual lists every metric, with its type and scope', async () => {
  const { text } = await scraped();
  const served = matches(text, /^# HELP (\w+) .*(Shared|Per edge)\.\n# TYPE \w+ (\w+)/gm);
  const listed = matches(read('docs/metrics.md'), /^\| `(nginx_mcp_\w+)` \| (.*?) \| (\w+) \|/gm);

  assert.equal(served.length, text.split('# TYPE').length - 1);
  assert.deepEqual(listed, served);
});
