// Keys and tokens, made with Node's own cryptography, and edges that check them.
import { constants, generateKeyPairSync, sign } from 'node:crypto';
import { proxyPass } from './nginx-conf.js';

export const ISSUER = 'https://login.example.com/realm';
export const RESOURCE = 'https://mcp.example.com/mcp';
export const METADATA = 'https://mcp.example.com/.well-known/oauth-protected-resource/mcp';
export const AUTH = `mcp_auth issuer=${ISSUER} resource=${RESOURCE}`;

const CURVES = { 256: 'P-256', 384: 'P-384', 512: 'P-521' };

export const now = () => Math.floor(Date.now() / 1000);

/** A string is encoded as it is, anything else as JSON. */
export const encode = (value) =>
  Buffer.from(typeof value === 'string' ? value : JSON.stringify(value)).toString('base64url');

export class Key {
  /** `pair` is another key's, which saves making one. */
  constructor(kid, alg = 'ES256', { bits = 2048, pair } = {}) {
    Object.assign(this, { kid, alg });
    this.pair =
      pair ??
      (alg.startsWith('ES')
        ? generateKeyPairSync('ec', { namedCurve: CURVES[alg.slice(2)] })
        : generateKeyPairSync('rsa', { modulusLength: bits }));
  }

  get jwk() {
    const { kid, alg } = this;
    return { ...this.pair.publicKey.export({ format: 'jwk' }), kid, alg, use: 'sig' };
  }

  /** The header and the claims are as encode() takes them. */
  sign(header, claims) {
    const text = `${encode(header)}.${encode(claims)}`;
    const signature = sign(`sha${this.alg.slice(2)}`, Buffer.from(text), {
      key: this.pair.privateKey,
      dsaEncoding: 'ieee-p1363',
      ...(this.alg.startsWith('PS') && {
        padding: constants.RSA_PKCS1_PSS_PADDING,
        saltLength: constants.RSA_PSS_SALTLEN_DIGEST,
      }),
    });
    return `${text}.${signature.toString('base64url')}`;
  }

  /** A valid token of the user "ann", but for these changes; `undefined` removes a member. */
  token(claims, header) {
    return this.sign(
      { alg: this.alg, kid: this.kid, typ: 'at+jwt', ...header },
      { iss: ISSUER, aud: RESOURCE, sub: 'ann', exp: now() + 3600, ...claims },
    );
  }
}

/** Takes keys, or their JWKs. */
export const jwks = (...keys) => ({ keys: keys.map((key) => key.jwk ?? key) });

export const keyFile = (lab, ...keys) =>
  `mcp_auth_key_file ${lab.file(lab.uniqueName('jwks'), JSON.stringify(jwks(...keys)))};`;

/** For an edge's `server` option. */
export const keyRequest = (issuer) => `mcp_auth_key_request /jwks;
    location = /jwks { internal; proxy_pass http://${issuer.address}/keys; }`;

/** An edge whose /mcp needs a token of these keys. `settings` are further ones of mcp_auth. */
export function authEdge(lab, keys, { settings = '', http = '', location = '', ...options }) {
  return lab.edge({
    auth: true,
    http: `${keyFile(lab, ...keys)} ${http}`,
    location: `${AUTH} ${settings}; ${location}`,
    ...options,
  });
}

/** For an edge's `pass` option: gives the server each variable in a header of its name. */
export const passVariables = (...names) =>
  proxyPass() + names.map((name) => `proxy_set_header ${name} $mcp_auth_${name};`).join('\n');

/** The parameters of an answer's WWW-Authenticate. */
export function challenge({ headers }) {
  const [, list] = /^Bearer (.*)$/.exec(headers['www-authenticate']);
  return Object.fromEntries([...list.matchAll(/(\w+)="([^"]*)"/g)].map(([, k, v]) => [k, v]));
}
