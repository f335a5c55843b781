"""Provenance metadata, in files that the tests create and sign with their own certificate authority."""

import dataclasses
import gzip
import http.server
import io
import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib import resources
from pathlib import Path

import c2pa
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from PIL import ExifTags, Image

from osia import OsiaError, read_provenance
from osia.images.provenance import Provenance, get_generator_class, manifests

FORMATS = ["png", "jpeg", "webp"]
SOURCE_TYPE_URI = "http://cv.iptc.org/newscodes/digitalsourcetype/"
PROMPT = "confidential heron"
PARAMETERS = f"{PROMPT}\nNegative prompt: blur\nSteps: 20, Sampler: Euler, CFG scale: 7, Model: sd_xl_base_1.0"
COMFYUI_GRAPH = json.dumps(
    {
        "1": {"class_type": "UNETLoader", "inputs": {"unet_name": "private/flux1-dev.safetensors"}},
        "2": {"class_type": "CLIPTextEncode", "inputs": {"text": PROMPT}},
    }
)


def encode_image(image_format="png", **options):
    pixels = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def encode_chunk(chunk_type, payload):
    return len(payload).to_bytes(4) + chunk_type + payload + zlib.crc32(chunk_type + payload).to_bytes(4)


def append_chunks(chunks):
    "A PNG with `chunks` after its pixels."
    content = encode_image()
    return content[:-12] + chunks + content[-12:]


def encode_text_png(text):
    chunks = (encode_chunk(b"iTXt", f"{key}\0\0\0\0\0{value}".encode()) for key, value in text.items())
    return append_chunks(b"".join(chunks))


def encode_xmp_image(body, image_format="png"):
    xmp = (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:i="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" '
        f'xmlns:dc="http://purl.org/dc/elements/1.1/">{body}</rdf:Description></rdf:RDF></x:xmpmeta>'
    )
    if image_format == "png":
        return encode_text_png({"XML:com.adobe.xmp": xmp})
    return encode_image(image_format, xmp=xmp.encode())


def format_source_type(term):
    return f"<i:DigitalSourceType>{SOURCE_TYPE_URI}{term}</i:DigitalSourceType>"


def create_action(name, term, **fields):
    return {"action": name, "digitalSourceType": SOURCE_TYPE_URI + term, **fields}


GENERATION = create_action("c2pa.created", "trainedAlgorithmicMedia", softwareAgent="GPT-4o", description=PROMPT)
CAPTURE = create_action("c2pa.created", "digitalCapture")


class CertificateAuthority:
    def __init__(self, directory, name="Test"):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = self.create_name(f"{name} Root")
        self.certificate = self.issue_certificate(self.name, self.key, [], timedelta(days=1))
        self.trust_list = directory / f"{name}.pem"
        self.trust_list.write_bytes(self.certificate)

    @staticmethod
    def create_name(name):
        return x509.Name.from_rfc4514_string(f"CN={name},O={name}")

    def issue_certificate(self, name, key, extensions, lifetime):
        is_root, now = key is self.key, datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self.name, name, key.public_key(), x509.random_serial_number(), now - timedelta(days=1), now + lifetime
        )
        builder = builder.add_extension(x509.BasicConstraints(is_root, None), critical=True)
        builder = builder.add_extension(x509.KeyUsage(True, *[False] * 4, is_root, is_root, False, False), True)
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()),
        ]
        for extension in identifiers + extensions:
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(self.key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    def create_signer(self, ocsp_url=None, lifetime=timedelta(days=1)):
        key = ec.generate_private_key(ec.SECP256R1())
        extensions = [x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.EMAIL_PROTECTION])]
        if ocsp_url:
            location = x509.UniformResourceIdentifier(ocsp_url)
            access = x509.AccessDescription(x509.AuthorityInformationAccessOID.OCSP, location)
            extensions.append(x509.AuthorityInformationAccess([access]))
        chain = self.issue_certificate(self.create_name("Signer"), key, extensions, lifetime) + self.certificate
        return c2pa.Signer.from_callback(
            lambda data: key.sign(data, ec.ECDSA(hashes.SHA256())), c2pa.C2paSigningAlg.ES256, chain.decode()
        )

    def sign_image(
        self, actions, image_format="png", content=None, ingredients=(), assertions=(), remote_url=None, **options
    ):
        "Return a signed image. `ingredients` lists pairs of a relationship and a PNG."
        definition = {
            "claim_generator_info": [{"name": "Application"}],
            "title": PROMPT,
            "assertions": [{"label": "c2pa.actions.v2", "data": {"actions": actions}}, *assertions],
        }
        context = c2pa.Context.from_dict({"verify": {"verify_after_sign": False}})
        with c2pa.Builder(definition, context=context) as builder, self.create_signer(**options) as signer:
            for relationship, ingredient in ingredients:
                description = {"title": "input", "relationship": relationship, "label": relationship}
                builder.add_ingredient(description, "image/png", io.BytesIO(ingredient))
            if remote_url:
                builder.set_remote_url(remote_url)
                builder.set_no_embed()
            source, output = io.BytesIO(content or encode_image(image_format)), io.BytesIO()
            builder.sign(signer, f"image/{image_format}", source, output)
        return output.getvalue()

    def sign_edit(self, parent, actions=(), component=None):
        opened = {"action": "c2pa.opened", "parameters": {"ingredientIds": ["parentOf"]}}
        ingredients = [("parentOf", parent)]
        if component:
            actions = [*actions, {"action": "c2pa.placed", "parameters": {"ingredientIds": ["componentOf"]}}]
            ingredients.append(("componentOf", component))
        return self.sign_image([opened, *actions], ingredients=ingredients)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def read_content(tmp_path):
    "Reads the provenance of a file with the given bytes and a misleading extension."

    def read_file(content, **options):
        (path := tmp_path / "image.tif").write_bytes(content)
        return read_provenance(path, **options)

    return read_file


def summarize_result(result):
    return result.declared_origin, result.declared_tool, result.signature_status


@pytest.mark.parametrize("image_format", FORMATS)
def test_signature_statuses(authority, read_content, image_format):
    assert read_content(encode_image(image_format)) == Provenance()
    signed = authority.sign_image([GENERATION], image_format)
    result = read_content(signed, trust_list=authority.trust_list)
    assert result == Provenance("generated", "Application (GPT-4o)", "valid", "Signer", "c2pa")
    assert summarize_result(read_content(signed)) == ("generated", "Application (GPT-4o)", "untrusted")

    changed_pixels = bytearray(signed)
    changed_pixels[signed.index(encode_image(image_format)[-100:-50])] ^= 1
    for content in (
        changed_pixels,
        signed.replace(b"GPT-4o", b"Camera"),
        signed.replace(b"Application", b"Alternative"),
    ):
        assert read_content(content, trust_list=authority.trust_list).signature_status == "tampered"


def test_expired_certificate_is_not_tampering(authority, read_content):
    signed = authority.sign_image([GENERATION], lifetime=timedelta(seconds=3))
    time.sleep(4)
    result = read_content(signed, trust_list=authority.trust_list)
    assert result.signature_status == "untrusted" and "expired" in result.detail


def test_origin_from_ingredients(authority, read_content):
    generated, captured = authority.sign_image([GENERATION]), authority.sign_image([CAPTURE])
    inpainting = create_action("c2pa.edited", "trainedAlgorithmicMedia", softwareAgent="Inpainter")
    cases = [
        (authority.sign_edit(authority.sign_edit(generated)), "generated", "Application (GPT-4o)"),
        (authority.sign_edit(captured, [{"action": "c2pa.cropped"}]), "captured", "Application"),
        (authority.sign_edit(captured, [inpainting]), "edited", "Application (Inpainter)"),
        (authority.sign_edit(captured, component=generated), "edited", "Application (GPT-4o)"),
        (authority.sign_edit(captured, component=encode_image()), "", "Application"),
        (authority.sign_edit(encode_image(), component=captured), "", "Application"),
    ]
    for content, origin, tool in cases:
        assert summarize_result(read_content(content, trust_list=authority.trust_list)) == (origin, tool, "valid")


def test_partner_model_takes_precedence(authority, read_content):
    action = GENERATION | {"softwareAgent": "Adobe Firefly", "parameters": {"com.adobe.modelId": "gemini-flash"}}
    assert get_generator_class(read_content(authority.sign_image([action])).declared_tool) == "gemini"


def test_trusted_editor_does_not_validate_its_input(authority, read_content, tmp_path):
    unlisted = CertificateAuthority(tmp_path, "Unlisted").sign_image([CAPTURE])
    tampered = authority.sign_image([CAPTURE]).replace(b"Application", b"Alternative")
    for parent in (unlisted, tampered):
        result = read_content(authority.sign_edit(parent), trust_list=authority.trust_list)
        assert (result.declared_origin, result.signature_status) == ("captured", "untrusted")

    content = encode_xmp_image(format_source_type("digitalCapture"))
    signed = authority.sign_image([create_action("c2pa.created", "digitalCreation")], content=content)
    result = read_content(signed, trust_list=authority.trust_list)
    assert (result.declared_origin, result.signature_status) == ("captured", "unsigned")


def test_conflict_is_reported(authority, read_content):
    result = read_content(authority.sign_image([CAPTURE], content=encode_text_png({"parameters": PARAMETERS})))
    assert result.declared_origin == "captured" and "'generated'" in result.detail


@pytest.fixture
def server(monkeypatch):
    "A local HTTP server that records the path of each request."

    class RequestHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.paths.append(self.path)
            self.send_error(404)

        do_POST = do_GET

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with http.server.HTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def read_with_settings(content, settings):
    with suppress(c2pa.C2paError), c2pa.Reader(io.BytesIO(content), context=c2pa.Context.from_dict(settings)) as reader:
        return reader.json()
    return ""


@pytest.mark.parametrize("image_format", FORMATS)
def test_remote_manifest_is_not_fetched(authority, read_content, server, image_format):
    content = authority.sign_image([GENERATION], image_format, remote_url=f"{server.url}/manifest")
    assert summarize_result(read_content(content)) == ("", "", "remote")
    # The library's settings also prevent the request, whatever the container parser found.
    manifests.read_manifest_store(io.BytesIO(content), f"image/{image_format}")
    assert server.paths == []

    read_with_settings(content, {})  # control: the library's defaults
    assert server.paths == ["/manifest"]


def test_ocsp_responder_is_not_queried(authority, read_content, server):
    content = authority.sign_image([GENERATION], ocsp_url=f"{server.url}/ocsp/")
    assert read_content(content, trust_list=authority.trust_list).signature_status == "valid"
    assert server.paths == []

    anchors = [{"trust_kind": "manifest", "trust_anchors": authority.certificate.decode()}]
    read_with_settings(content, {"verify": {"ocsp_fetch": True}, "trust": {"anchors": anchors}})  # control
    assert server.paths


def test_identity_assertion_is_not_resolved(authority, read_content, server):
    # The library refuses a did:web on a loopback host, so the control observes its attempt in the validation results.
    issuer = f"did:web:localhost%3A{server.server_port}"
    payload = {"referenced_assertions": [], "sig_type": "cawg.identity_claims_aggregation"}
    credential = json.dumps(
        {
            "@context": ["https://www.w3.org/ns/credentials/v2", "https://cawg.io/identity/1.1/ica/context/"],
            "type": ["VerifiableCredential", "IdentityClaimsAggregationCredential"],
            "issuer": issuer,
            "validFrom": "2025-01-01T00:00:00Z",
            "credentialSubject": {
                "c2paAsset": payload,
                "verifiedIdentities": [
                    {
                        "type": "cawg.social_media",
                        "username": "user",
                        "verifiedAt": "2025-01-01T00:00:00Z",
                        "provider": {"id": server.url, "name": "Provider"},
                    }
                ],
            },
        }
    ).encode()
    # COSE_Sign1 in CBOR: a header with EdDSA and the content type, the credential, and a signature of zeros.
    signature = b"\xd2\x84\x53\xa2\x01\x27\x03\x6eapplication/vc\xa0\x59" + len(credential).to_bytes(2) + credential
    signature += b"\x58\x40" + bytes(64)
    identity = {"signer_payload": payload, "signature": list(signature), "pad1": []}
    content = authority.sign_image([GENERATION], assertions=[{"label": "cawg.identity", "data": identity}])

    assert read_content(content, trust_list=authority.trust_list).signature_status == "valid"
    assert "cawg.ica." not in read_with_settings(content, manifests._OFFLINE_SETTINGS)
    assert server.paths == []
    assert "cawg.ica." in read_with_settings(content, {})  # control


@pytest.mark.parametrize("image_format", FORMATS)
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (format_source_type("trainedAlgorithmicMedia"), "generated"),
        (format_source_type("compositeWithTrainedAlgorithmicMedia"), "edited"),
        (f'<i:DigitalSourceType rdf:resource="{SOURCE_TYPE_URI}digitalCapture"/>', "captured"),
        (format_source_type("screenCapture"), ""),
        ("<dc:description>DigitalSourceType trainedAlgorithmicMedia</dc:description>", ""),
        (f"<i:Input><rdf:Description>{format_source_type('digitalCapture')}</rdf:Description></i:Input>", ""),
    ],
)
def test_iptc_source_type(read_content, image_format, body, expected):
    result = read_content(encode_xmp_image(body, image_format))
    assert summarize_result(result) == (expected, "", "unsigned" if expected else "")


def encode_comment_image(image_format, comment):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment] = comment
    return encode_image(image_format, exif=exif.tobytes())


def encode_comfyui_webp():
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = f"prompt:{COMFYUI_GRAPH}"
    return encode_image("webp", exif=exif)


def encode_stealth_png(text):
    payload = gzip.compress(text.encode())
    message = np.frombuffer(b"stealth_pngcomp" + (8 * len(payload)).to_bytes(4) + payload, np.uint8)
    image = Image.open(io.BytesIO(encode_image()))
    image.putalpha(Image.fromarray(254 | np.unpackbits(message, count=48 * 48).reshape(48, 48).T))
    image.save(file := io.BytesIO(), "png")
    return file.getvalue()


WEBUI_TOOL = "AUTOMATIC1111 (sd_xl_base_1.0)"
NOVELAI_TEXT = {"Description": PROMPT, "Source": "Diffusion 1234ABCD", "Comment": '{"sampler": "k_euler"}'}
INVOKEAI_METADATA = {"scheduler": "euler", "positive_prompt": PROMPT, "model": {"name": "sd3"}}
FOOOCUS_PARAMETERS = dict(base_model="base", base_model_hash="0", sampler="euler", prompt=PROMPT, negative_prompt="")
MIDJOURNEY_DESCRIPTION = f"{PROMPT} Job ID: 01234567-89ab-cdef-0123-456789abcdef"
GENERATOR_FILES = {
    "iTXt": (encode_text_png({"parameters": PARAMETERS}), WEBUI_TOOL),
    "tEXt": (append_chunks(encode_chunk(b"tEXt", b"parameters\0" + PARAMETERS.encode())), WEBUI_TOOL),
    "zTXt": (append_chunks(encode_chunk(b"zTXt", b"parameters\0\0" + zlib.compress(PARAMETERS.encode()))), WEBUI_TOOL),
    "quoted": (encode_text_png({"parameters": f'{PARAMETERS}, Hires prompt: "a, Model: {PROMPT}, b"'}), WEBUI_TOOL),
    "jpeg": (encode_comment_image("jpeg", b"UNICODE\0" + PARAMETERS.encode("utf-16-be")), WEBUI_TOOL),
    "webp": (encode_comment_image("webp", b"UNICODE\0" + PARAMETERS.encode("utf-16-le")), WEBUI_TOOL),
    "ascii": (encode_comment_image("jpeg", b"ASCII\0\0\0" + PARAMETERS.encode()), WEBUI_TOOL),
    "stealth": (encode_stealth_png(PARAMETERS), WEBUI_TOOL),
    "comfyui": (encode_text_png({"prompt": COMFYUI_GRAPH}), "ComfyUI (flux1-dev)"),
    "comfyui-webp": (encode_comfyui_webp(), "ComfyUI (flux1-dev)"),
    "novelai": (encode_text_png(NOVELAI_TEXT), "NovelAI (Diffusion)"),
    "novelai-stealth": (encode_stealth_png(json.dumps(NOVELAI_TEXT)), "NovelAI (Diffusion)"),
    "invokeai": (encode_text_png({"invokeai_metadata": json.dumps(INVOKEAI_METADATA)}), "InvokeAI (sd3)"),
    "fooocus": (encode_text_png({"parameters": json.dumps(FOOOCUS_PARAMETERS)}), "Fooocus (base)"),
    "midjourney": (encode_text_png({"Description": MIDJOURNEY_DESCRIPTION}), "Midjourney"),
    "midjourney-xmp": (
        encode_xmp_image(f"<dc:description>{MIDJOURNEY_DESCRIPTION}</dc:description>", "jpeg"),
        "Midjourney",
    ),
}


@pytest.mark.parametrize("name", GENERATOR_FILES)
def test_generator_text_and_prompt_privacy(read_content, name, caplog, capfd):
    content, tool = GENERATOR_FILES[name]
    caplog.set_level("DEBUG")
    result = read_content(content)
    assert summarize_result(result) == ("generated", tool, "unsigned")
    with_prompt = read_content(content, include_prompt=True)
    assert with_prompt.prompt == PROMPT
    assert PROMPT not in f"{dataclasses.asdict(result)} {with_prompt} {caplog.text} {capfd.readouterr()}"


def test_ordinary_text_declares_no_origin(read_content):
    assert read_content(encode_comment_image("jpeg", b"ASCII\0\0\0Holiday")) == Provenance()
    assert read_content(encode_text_png({"Comment": "Holiday"}), include_prompt=True) == Provenance(prompt="")
    graph = json.dumps({"1": {"class_type": "LoadImage", "inputs": {"image": "photo.jpg"}}})
    assert summarize_result(read_content(encode_text_png({"prompt": graph}))) == ("", "ComfyUI", "unsigned")


MALFORMED_FILES = {
    "manifest": lambda: append_chunks(encode_chunk(b"caBX", PROMPT.encode())),
    "large manifest": lambda: append_chunks(encode_chunk(b"caBX", bytes(33 * 2**20))),
    "compression": lambda: append_chunks(encode_chunk(b"zTXt", b"parameters\0\0" + PROMPT.encode())),
    "large compressed chunks": lambda: append_chunks(
        encode_chunk(b"zTXt", b"parameters\0\0" + zlib.compress(bytes(2**24))) * 500
    ),
    "many chunks": lambda: append_chunks(encode_chunk(b"tEXt", b"") * 10**6),
    "long parameters": lambda: encode_text_png({"parameters": "Hashes:{" * 10**5}),
    "truncated": lambda: encode_text_png({"parameters": PARAMETERS})[:-30],
    "graph": lambda: encode_text_png({"prompt": COMFYUI_GRAPH[:-3]}),
    "nested graph": lambda: encode_text_png({"prompt": "[" * 10**6 + '"class_type"'}),
    "xmp": lambda: encode_xmp_image(f"<i:DigitalSourceType>{PROMPT}"),
    "entities": lambda: encode_text_png({"XML:com.adobe.xmp": '<!DOCTYPE a [<!ENTITY b "DigitalSourceType">]><a/>'}),
}


@pytest.mark.parametrize("name", MALFORMED_FILES)
def test_malformed_metadata(read_content, name):
    content, start_time = MALFORMED_FILES[name](), time.process_time()
    result = read_content(content)
    assert time.process_time() - start_time < 2
    assert summarize_result(result) == ("", "", "unreadable") and result.detail and PROMPT not in result.detail


@pytest.mark.parametrize("text", [{"parameters": "Hashes:{" * 8000}, {"Dream": '"a"' + " " * 65000 + "b"}])
def test_parser_time_is_bounded(read_content, text):
    start_time = time.process_time()
    assert read_content(encode_text_png(text)).declared_origin == ""
    assert time.process_time() - start_time < 2


def test_oversized_chunk_does_not_hide_others(read_content):
    result = read_content(encode_text_png({"workflow": "x" * 10**7, "prompt": COMFYUI_GRAPH}))
    assert summarize_result(result) == ("generated", "ComfyUI (flux1-dev)", "unsigned") and "8 MB" in result.detail


def test_corrupted_files_never_raise(authority, read_content):
    rng = random.Random(0)
    contents = [authority.sign_image([GENERATION], image_format) for image_format in FORMATS]
    contents += [content for content, _ in GENERATOR_FILES.values()]
    for content in contents * 25:
        corrupted = bytearray(content[: rng.choice([len(content), rng.randrange(1, len(content))])])
        for _ in range(rng.randrange(1, 20)):
            corrupted[rng.randrange(len(corrupted))] = rng.randrange(256)
        result = read_content(corrupted)
        assert result.signature_status != "valid" and result.prompt is None


def test_threads_give_the_same_results(authority, tmp_path):
    contents = [authority.sign_image([GENERATION]), authority.sign_image([CAPTURE]), encode_image("jpeg")]
    contents += [content for content, _ in GENERATOR_FILES.values()]
    paths = [tmp_path / str(index) for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read_provenance, paths[:2] * 50)) == list(map(read_provenance, paths[:2])) * 50
        assert list(pool.map(read_provenance, paths * 5)) == list(map(read_provenance, paths)) * 5


def test_invalid_arguments(read_content, tmp_path):
    with pytest.raises(OsiaError, match=r"missing\.png: no such file"):
        read_provenance(tmp_path / "missing.png")
    with pytest.raises(OsiaError, match="not a regular file"):
        read_provenance(tmp_path)
    with pytest.raises(OsiaError, match=r"trust_list .* is not a file"):
        read_content(encode_image(), trust_list=tmp_path / "missing.pem")
    for text in ("", "-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n"):
        (trust_list := tmp_path / "anchors.pem").write_text(text)
        with pytest.raises(OsiaError, match="certificate"):
            read_content(encode_image(), trust_list=trust_list)


@pytest.mark.parametrize("content", [b"", b"text", encode_image("bmp")], ids=["empty", "text", "bmp"])
def test_unsupported_format(read_content, content):
    result = read_content(content)
    assert summarize_result(result) == ("", "", "") and "PNG, JPEG and WebP" in result.detail


def test_included_trust_lists_contain_certificates():
    for name in ("C2PA-TRUST-LIST.pem", "C2PA-TSA-TRUST-LIST.pem", "interim-anchors.pem"):
        assert x509.load_pem_x509_certificates((resources.files("osia") / "assets/trust" / name).read_bytes())


def test_imports_are_lazy_and_ignore_the_working_directory(authority, tmp_path):
    [library] = Path(c2pa.__file__).parent.glob("libs/*c2pa_c.*")
    shutil.copy(library, tmp_path)
    (tmp_path / "plain.png").write_bytes(encode_image())
    (tmp_path / "signed.png").write_bytes(authority.sign_image([GENERATION]))
    program = """
import sys, osia
osia.read_provenance("plain.png")
assert not {"c2pa", "sd_parsers", "torch"} & sys.modules.keys()
osia.read_provenance("signed.png")
print(sys.modules["c2pa.c2pa"]._lib._name)
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).strip() == str(library)


@pytest.mark.parametrize(
    ("expected", "tools"),
    [
        ("gemini", ["Gemini 2.5 Flash Image", "nano-banana"]),
        ("gpt-image", ["ChatGPT (GPT-4o)", "gpt-image-1.5"]),
        ("dalle3", ["DALL·E 3", "dall-e-3"]),
        ("midjourney", ["Midjourney"]),
        ("firefly", ["Adobe Firefly", "Adobe Photoshop (Adobe Firefly)"]),
        ("grok", ["Grok Imagine"]),
        ("sd1", ["ComfyUI (v1-5-pruned-emaonly)", "sd-v1-4", "Stable Diffusion 1.5"]),
        ("sdxl", ["sd_xl_base_1.0", "Stable Diffusion XL"]),
        ("sd3", ["sd3.5_large", "sd3_medium", "stable-diffusion-3-medium"]),
        ("flux", ["FLUX.1-schnell", "flux1-dev-fp8"]),
        ("wan", ["wan2.1_t2v_1.3B", "wan2.2_t2v_low_noise_14B_fp8", "qwen_image_fp8_e4m3fn"]),
        ("", ["", "ChatGPT", "DALL·E", "Google AI", "Stable Diffusion", "sd-v2-1", "FLUX.2 dev", "wan2.2_ti2v_5B"]),
        ("", ["Adobe Firefly (imagen)", "ChatGPT (GPT-4o); Adobe Firefly", "ComfyUI (flux1-dev, sd3)", "swan2.1"]),
    ],
)
def test_generator_class(expected, tools):
    assert [get_generator_class(tool) for tool in tools] == [expected] * len(tools)
