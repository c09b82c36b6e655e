// Ways to check the RS256 tokens of 10,000 users, each against plain proxy_pass.
import fs from 'node:fs';
import path from 'node:path';
import { AUTH, ISSUER, Key, keyFile, RESOURCE } from '../lib/auth.js';
import { initializeRequest, request } from '../lib/client.js';
import { range, times } from '../lib/util.js';
import { requireRouted } from './lib/match.js';
import { compare, duel, run, startBackend, startHaproxy } from './lib/rig.js';
import { startModule, startNginx, startProxy, startRedis, LOAD_CORE } from './lib/rig.js';

const USERS = Number(process.env.USERS ?? 10_000);

const key = new Key('bench', 'RS256');

// About 800 bytes each, as in the other benchmarks.
const tokens = range(USERS).map((i) =>
  key.token({ sub: `user-${i}`, scope: 'mcp', roles: ['staff'], jti: 'x'.repeat(140) }),
);

const send = ({ lab, address }, token) =>
  request({ lab, url: `http://${address}/mcp` }, { body: initializeRequest(), token });

async function requireChecked(proxy) {
  const { status } = await send(proxy, `${tokens[0].slice(0, -8)}AAAAAAAA`);
  if (status !== 401) throw new Error(`a forged token got ${status}`);
}

async function openSessions(proxy) {
  const open = async (i) => {
    const { status, sessionId } = await send(proxy, tokens[i]);
    if (!sessionId) throw new Error(`an initialize failed with ${status}`);
    return `${sessionId} ${tokens[i]}\n`;
  };
  proxy.ids = path.join(proxy.dir, 'ids');
  fs.writeFileSync(proxy.ids, (await times(USERS, open, 16)).join(''));
}

async function contest(lab, name, start) {
  const backend = await startBackend(lab);
  const pair = [await startProxy(lab, backend), await start(backend)];
  await Promise.all(pair.map(openSessions));
  compare(name, await duel(pair, (proxy) => ['users', proxy.ids]));
  return pair[1];
}

function jwtVerify(lab) {
  const pem = lab.file('key.pem', key.pair.publicKey.export({ type: 'spki', format: 'pem' }));
  const unless = (test) => `http-request deny deny_status 401 unless { ${test} }`;
  const claim = (name, type = '') => `var(txn.token),jwt_payload_query('$.${name}'${type})`;
  return [
    'http-request set-var(txn.token) http_auth_bearer',
    'http-request set-var(txn.now) date',
    unless(`var(txn.token),jwt_verify(RS256,"${pem}") -m int 1`),
    unless(`${claim('iss')} -m str ${ISSUER}`),
    unless(`${claim('aud')} -m str ${RESOURCE}`),
    unless(`${claim('exp', ",'int'")},sub(txn.now) -m int gt 0`),
  ].join('\n  ');
}

/** Its service checks nothing and is not counted, so this is the least that auth_request costs. */
async function startAuthRequest(lab, backend) {
  const service = await startNginx(lab, {
    cores: LOAD_CORE,
    http: ({ address }) => `server { listen ${address}; add_header X-User ann; return 204; }`,
  });
  return startProxy(lab, backend, {
    top: `upstream auth { server ${service.address}; keepalive 128; keepalive_requests 1000000000; }`,
    location: 'auth_request /auth; auth_request_set $user $upstream_http_x_user;',
    server: `location = /auth {
      internal;
      proxy_pass http://auth;
      proxy_http_version 1.1;
      proxy_pass_request_body off;
      proxy_set_header Connection "";
      proxy_set_header Content-Length "";
    }`,
  });
}

await run(
  {
    async module(lab) {
      const redis = await startRedis(lab);
      const options = { auth: true, redis, location: `${AUTH} scope=mcp; ${keyFile(lab, key)}` };
      const start = (backend) => startModule(lab, backend, options);
      const edge = await contest(lab, 'the router with mcp_auth', start);
      await requireRouted(edge);
      await requireChecked(edge);
    },
    async haproxy(lab) {
      const start = (backend) => startHaproxy(lab, backend, jwtVerify(lab));
      await requireChecked(await contest(lab, 'HAProxy jwt_verify, stick table', start));
    },
    auth_request: (lab) =>
      contest(lab, 'auth_request, with no router', (backend) => startAuthRequest(lab, backend)),
  },
  { strict: true },
);
