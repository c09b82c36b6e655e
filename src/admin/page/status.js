// The status page: what it asks of the API, and what it shows.
/* global $, el, span, code, fill, table */

const REFRESH = 2000;
const STATUS_TIMEOUT = 4000;
const ACTION_TIMEOUT = 60_000;
const PAGE = 50;
const MOST_LISTED = 1000;
const MOST_TOOLS = 5;
const TONES = {
  good: ['up', 'live', 'stoppable'],
  warn: ['draining', 'moving', 'drain', 'unlisted', 'unshared', 'evicted', 'revoked'],
  bad: ['down', 'failing', 'unhealthy', 'lost', 'unknown'],
};

const EVERYONE = { owner: '', limit: PAGE, sessions: [], ended: [], next: null, failure: '' };

let latest;
let updated; // when that was fetched
let outage = '';
let notice; // { tone, text } about the last action
let list = EVERYONE;
let card; // the lookup that is shown
const turns = { status: 0, list: 0, card: 0 };

const upstream = () => latest.upstreams[$('upstream').selectedIndex];
const count = (number) => number.toLocaleString('en');
const some = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;
const name = (text) => el('bdi', { className: 'name', title: text ?? '' }, text);

function badge(word) {
  const tone = Object.keys(TONES).find((each) => TONES[each].includes(word));
  return span(`badge ${tone ?? 'faint'}`, word);
}

function duration(seconds) {
  const units = { d: 86400, h: 3600, min: 60 };
  const unit = Object.keys(units).find((each) => seconds >= units[each]) ?? 's';
  return `${Math.max(Math.floor(seconds / (units[unit] ?? 1)), 0)} ${unit}`;
}

async function api(action, parameters, timeout = ACTION_TIMEOUT) {
  const post = parameters && {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ upstream: upstream().upstream, ...parameters }),
  };
  const url = `${location.origin}${location.pathname}?api=${action}`;
  const response = await fetch(url, { ...post, signal: AbortSignal.timeout(timeout) }).catch(() => {
    throw new Error('nginx does not answer');
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new Error(answer?.message ?? `nginx answered ${response.status}`);
}

/** Returns a test of whether no later request for this part of the page has begun. */
function takeTurn(part) {
  const turn = ++turns[part];
  return () => turn === turns[part];
}

function drawBanners() {
  const banner = (key, tone, role, ...children) =>
    el('p', { className: `banner ${tone}`, role, data: { key } }, ...children);
  const age = updated ? ` These figures are from ${updated.toLocaleTimeString()}.` : '';
  fill(
    'banners',
    outage && banner('outage', 'bad', 'alert', span('', `Not up to date: ${outage}.${age}`)),
    notice &&
      banner(
        'notice',
        notice.tone,
        notice.tone === 'bad' ? 'alert' : 'status',
        span('', notice.text),
        button('Close', () => {}),
      ),
  );
  document.querySelector('main').classList.toggle('stale', outage !== '');
}

// The second click of a double click could land on the button that undoes the first.
const act = (job) => async (event) => {
  event.preventDefault();
  if (event.detail > 1) return;
  notice = undefined;
  try {
    await job();
  } catch (error) {
    notice = { tone: 'bad', text: `That did not work: ${error.message}.` };
  }
  drawBanners();
};

const button = (text, job, className = '') =>
  el('button', { className, onclick: act(job), data: { key: text } }, text);

async function change(question, action, parameters) {
  if (question && !confirm(question)) return null;
  const answer = await api(action, parameters);
  await refresh();
  return answer;
}

function drawTiles({ live, dormant, parked, queued, keyed, reaps_pending, servers, store }) {
  const tile = (title, value, note, className = '') =>
    el('div', { className: 'tile' }, title, el('b', { className }, value), span('faint', note));
  const total = (field) => count(servers.reduce((sum, server) => sum + server[field], 0));
  const full = store.zone_used / store.zone_capacity;
  const megabytes = (bytes) => (bytes / 2 ** 20).toFixed(1);

  fill('store-problems', ...store.problems.map((text) => el('p', {}, `${text}.`)));
  $('store-problems').hidden = store.problems.length === 0;
  fill(
    'tiles',
    tile('Live sessions', count(live), `${count(dormant)} dormant`),
    tile('Attached streams', total('streams'), `on this edge; ${count(parked)} parked`),
    tile('Pending DELETEs', count(reaps_pending), 'to be sent to servers'),
    store.type === 'memory' && tile('Store', 'Memory', 'this edge alone'),
    store.type === 'redis' && store.up && tile('Redis', 'Up', some(store.edges, 'edge'), 'good'),
    store.type === 'redis' && !store.up && tile('Redis', 'Down', 'figures may be stale', 'bad'),
    tile(
      'Zone',
      `${Math.round(100 * full)}%`,
      `${megabytes(store.zone_used)} of ${megabytes(store.zone_capacity)} MiB`,
      full > 0.9 ? 'warn' : '',
    ),
    tile('Queued requests', count(queued), 'on this edge', queued ? 'warn' : ''),
    keyed && tile('Keys', total('keys'), 'kept on their servers'),
  );
}

function load(value, limit, largest) {
  const part = el('i', {});
  part.style.width = `${Math.min((100 * value) / (limit || largest || 1), 100)}%`;
  const bar = span(limit && value >= limit ? 'bar warn' : 'bar', part);
  const text = span('', count(value), limit !== null && span('faint', ` of ${count(limit)}`));
  return span('load', bar, text);
}

function serverActions({ server, drain }, { recover, mode, keyed, servers }) {
  const serves = (other) => other.drain === 'serving' && other.health === 'up';
  const isLast =
    drain === 'serving' && !servers.some((other) => other.server !== server && serves(other));
  const last = isLast
    ? `No other server takes new sessions, so they will be refused or queued. `
    : '';
  const move = `${last}Move every session off ${server}? State kept inside them is lost.`;
  return span(
    '',
    drain === 'serving'
      ? button('Drain', () => change(last && `${last}Drain ${server}?`, 'drain', { server }))
      : button('Undrain', () => change('', 'undrain', { server })),
    (recover || keyed || mode === 'stateless') &&
      drain !== 'moving' &&
      button('Move sessions', () => change(move, 'drain', { server, move: true })),
  );
}

function drawServers(up) {
  const largest = (field) => Math.max(...up.servers.map((server) => server[field]));
  const rows = up.servers.map((server) => [
    server.server,
    code(server.server),
    span(
      '',
      badge(server.health),
      server.backup && badge('backup'),
      server.unshared && badge('unshared'),
      server.drain !== 'serving' && badge(server.drain),
      server.stoppable && badge('stoppable'),
      ...server.revisions
        .filter(({ served }) => !served)
        .map(({ request, revision }) =>
          badge(`no ${request === 'initialize' ? 'initialize ' : ''}${revision}`),
        ),
    ),
    load(server.sessions, up.session_limit, largest('sessions')),
    load(server.streams, up.stream_limit, largest('streams')),
    ...(up.keyed ? [count(server.keys)] : []),
    count(server.calls),
    count(server.queued),
    latest.write && serverActions(server, up),
  ]);
  const figures = ['Sessions', 'Streams here', ...(up.keyed ? ['Keys'] : []), 'Calls', 'Queued'];
  table('servers', ['Server', 'State', ...figures, ''], rows, 'The upstream has no servers.', 2);
  $('rebalance').hidden = !(latest.write && up.recover);
}

function drawTools({ tools }) {
  const mean = (tool) => tool.total_ms / tool.calls;
  const time = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);
  const rank = (id, title, measure, describe) => {
    const top = tools
      .filter(measure)
      .sort((a, b) => measure(b) - measure(a))
      .slice(0, MOST_TOOLS);
    const rows = top.map((tool) => [tool.name, name(tool.name), describe(tool)]);
    table(id, ['Tool', title], rows, 'None yet.');
  };

  $('tools').hidden = tools === null;
  if (tools === null) return;
  rank(
    'busiest',
    'Calls',
    (tool) => tool.calls,
    (tool) => count(tool.calls),
  );
  rank('slowest', 'Mean time', mean, (tool) => time(mean(tool)));
  rank(
    'failing',
    'Failed',
    (tool) => tool.failed,
    ({ failed, calls }) => span('bad', count(failed), span('faint', ` of ${count(calls)}`)),
  );
}

const sessionLink = ({ key, label }) => button(label, () => explain({ key }), 'link');

function endButton({ key, label }) {
  const end = async () =>
    (await change(`End session ${label}?`, 'end', { key })) && explain({ key });
  return button('End', end, 'bad');
}

function drawEndings() {
  const owned = [...list.ended].sort((a, b) => b.ended - a.ended);
  const rows = (list.owner ? owned : upstream().endings).map((ending) => [
    `${ending.key} ${ending.time}`,
    sessionLink(ending),
    span('', badge(ending.reason), ending.state === 'dormant' && span('faint', 'dormant')),
    duration(latest.time - (ending.time ?? ending.ended)),
  ]);
  const empty = list.owner ? 'None in the last hour.' : 'None since this edge started.';
  fill('whose', list.owner && `of ${list.owner}`);
  table('endings', ['Session', 'Reason', 'Ago'], rows, empty);
}

function drawSessions() {
  const idle = (session) =>
    [...new Set([session.idle, session.idle_at_most].map(duration))].join(' to ');
  const rows = list.sessions.map((session) => [
    session.key,
    sessionLink(session),
    name(session.client_name),
    session.state === 'live' ? code(session.server) : badge(session.state),
    duration(latest.time - session.created),
    idle(session),
    latest.write && endButton(session),
  ]);
  const empty = list.owner ? 'This owner has no sessions.' : 'No sessions.';
  const cut = list.next !== null && list.limit >= MOST_LISTED;

  table(
    'sessions',
    ['Session', 'Client', 'Server', 'Age', 'Idle', ''],
    rows,
    list.failure ? '' : empty,
    3,
  );
  fill(
    'shown',
    `${count(rows.length)} shown`,
    list.owner && ` for ${list.owner}`,
    cut && '; give an owner to see others',
    list.failure && span('bad', `; not updated: ${list.failure}`),
  );
  $('sessions').classList.toggle('stale', list.failure !== '');
  $('more').hidden = list.next === null || cut;
  $('end-owner').hidden = !(latest.write && list.owner && rows.length);
  drawEndings();
}

// The owner and the rows change together, so "End all" names the one whose rows are shown.
async function fetchList({ owner, limit }, timeout) {
  const [{ sessions, next }, ended] = await Promise.all([
    api('sessions', { owner, limit }, timeout),
    owner && api('sessions', { owner, state: 'ended' }, timeout),
  ]);
  const unique = [...new Map(sessions.map((session) => [session.key, session])).values()];
  unique.sort((a, b) => a.created - b.created || a.key.localeCompare(b.key));
  return { owner, limit, sessions: unique, next, ended: ended.sessions ?? [], failure: '' };
}

async function listSessions(wanted) {
  const isLatest = takeTurn('list');
  const fetched = await fetchList(wanted);
  if (isLatest()) list = fetched;
  drawSessions();
}

async function refreshList() {
  const shown = list;
  const failed = (error) => ({ ...shown, failure: error.message });
  const fetched = await fetchList(shown, STATUS_TIMEOUT).catch(failed);
  if (list === shown) list = fetched;
  drawSessions();
}

function drawCard() {
  if (!card) return fill('found');
  const facts = [
    ['Label', code(card.label)],
    ['Key', card.key && code(card.key)],
    ['Requests get', card.outcome && code(`404 ${card.outcome}`)],
    [card.state === 'live' ? 'Server' : 'Last server', card.server && code(card.server)],
    ['Client', card.client_name && el('bdi', {}, card.client_name)],
    ['Protocol', card.protocol_version],
    ['Location', card.location],
    ['Opened', card.created && new Date(card.created * 1000).toLocaleString()],
    ['Moves', card.moves],
  ].filter(([, value]) => value);
  const doubt = !card.certain && span('warn', ' Redis could not confirm this.');
  const endable = latest.write && ['live', 'dormant'].includes(card.state);

  fill(
    'found',
    el('p', {}, badge(card.state), ' ', card.explanation, doubt, ' ', endable && endButton(card)),
    el(
      'dl',
      {},
      ...facts.map(([title, value]) => el('div', {}, el('dt', {}, title), el('dd', {}, value))),
    ),
  );
}

async function explain(parameters) {
  const isLatest = takeTurn('card');
  let found;
  try {
    found = await api('lookup', { ...parameters, owner: list.owner });
  } finally {
    if (isLatest()) card = found;
    drawCard();
  }
  $('found').scrollIntoView({ block: 'nearest' });
}

// What a key cannot say of an unknown id stays as the id has said it.
async function refreshCard() {
  const shown = card;
  if (!['live', 'dormant'].includes(shown?.state)) return;
  const unconfirmed = () => ({ ...shown, certain: false });
  const found = await api('lookup', { key: shown.key }, STATUS_TIMEOUT).catch(unconfirmed);
  if (card === shown) card = found;
  drawCard();
}

async function refreshStatus() {
  const isLatest = takeTurn('status');
  const fetched = await api('status', undefined, STATUS_TIMEOUT);
  const names = fetched.upstreams.map((up) => up.upstream);
  if (names.length === 0) throw new Error('no upstream has mcp_affinity');
  if (!isLatest()) return;

  const chosen = $('upstream').value;
  [latest, updated] = [fetched, new Date()];
  fill('upstream', ...names.map((key) => el('option', { value: key, data: { key } }, key)));
  $('upstream').selectedIndex = Math.max(names.indexOf(chosen), 0);
  fill('edge', `edge ${latest.edge}`, !latest.write && ', read-only');
  document.querySelector('main').hidden = false;
  [drawTiles, drawServers, drawTools].forEach((draw) => draw(upstream()));
}

async function refresh() {
  outage = await refreshStatus().then(
    () => '',
    (error) => error.message,
  );
  drawBanners();
  if (!outage) await Promise.all([refreshList(), refreshCard()]);
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, REFRESH);
}

/** What a pasted text names: a label or a key, alone or in a log line; or else an id. */
function parseSession(text) {
  const [, hex] =
    /^\W*([0-9a-f]{12}|[0-9a-f]{32})\W*$/i.exec(text) ??
    /(?:session|label)\W{1,4}([0-9a-f]{12})(?![\w-])/i.exec(text) ??
    /(?:^|[\s"=])([0-9a-f]{12})(?:[\s",]|$)/i.exec(text) ??
    [];
  if (!hex) return { id: text };
  return hex.length === 12 ? { label: hex } : { key: hex };
}

$('upstream').onchange = act(() => {
  [list, card] = [{ ...EVERYONE }, undefined];
  takeTurn('list');
  takeTurn('card');
  $('owner').value = '';
  [drawTiles, drawServers, drawTools, drawSessions, drawCard].forEach((draw) => draw(upstream()));
  return refresh();
});

$('lookup').onsubmit = act(() => {
  const text = $('session').value;
  $('session').value = ''; // an id is a credential, and should not stay on the screen
  return explain(parseSession(text));
});

$('filter').onsubmit = act(() => listSessions({ owner: $('owner').value.trim(), limit: PAGE }));

$('more').onclick = act(() =>
  listSessions({ ...list, limit: Math.min(list.limit + PAGE, MOST_LISTED) }),
);

$('rebalance').onclick = act(async () => {
  const question = 'Even out the sessions? State kept inside those that move is lost.';
  const answer = await change(question, 'rebalance', {});
  if (answer) notice = { tone: 'good', text: `${some(answer.moving, 'session')} will move.` };
});

$('end-owner').onclick = act(async () => {
  const { owner } = list;
  const answer = await change(`End every session of ${owner}?`, 'end_owner', { owner });
  if (answer)
    notice = { tone: 'good', text: `Ended ${some(answer.ended, 'session')} of ${owner}.` };
});

poll();
